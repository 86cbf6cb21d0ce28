"""Programs with the expected error beside each guilty line, after `#!`. No other line has one."""

import pytest

from flux.lang.check import check, load
from flux.lang.diagnostics import InvalidProgram
from flux.lang.signature import Signature, Slot

STRING = frozenset({"string"})
LIMIT = Slot("limit", frozenset({"integer"}), required=False)
OPERATIONS = {
    "read": Signature("read", (Slot("path", STRING), LIMIT), STRING),
    "write": Signature("write", (Slot("path", STRING), Slot("content", STRING))),
    "now": Signature("now", ()),
}

PROGRAMS = {
    "calls": """
flow main(n: Number, path: String)
  raed(path)                         #! unknown operation 'raed'; did you mean 'read'?
  n-len(path)                        #! put spaces around the '-'
  main(n, path)                      #! declare it as an 'op'
  read(pth: "a")                     #! unknown argument 'pth' for 'read'; did you mean 'path'?
  read(path, path: "a")              #! given twice
  write(path)                        #! missing argument 'content' for 'write'
  now(1)                             #! too many arguments for 'now'
  len(path, n)                       #! too many arguments for 'len'
  write("a", "b")                    #! needs a name #! needs a name
  read(path, extra: [nothing])       #! unknown argument 'extra' #! unbound symbol 'nothing'
  do read path
  greet(who: path)
  pipe -> size
    read(path)
    write(path)
    len()
    now()                            #! no required parameter left
  read(path: size, limit: null)
op greet(who: String, times?: Number) -> String
  return who
""",
    "types": """
flow main(n: Number, word?: String, claim: Claim) -> Number
  read(n)                            #! 'path' of 'read' must be String, not Number
  read(n > 1)                        #! not Bool
  read(path: word, limit: n / 2)
  read(path: claim, limit: 1.5)      #! must be whole Number
  read(n + claim)
  size: Number = read("a" + n)       #! 'size' must be Number, not String
  names: List<String> = ["a", 1]     #! an item of 'names' must be String
  parse(n, as: "int")                #! one of i64
  x = 1
  read(x)                            #! not Number
  when n
    x = "a"
  read(x)
  y = 1
  repeat 2
    when n
      read(y)
    y = "a"
  try
    z = "a"
    now()
    z = 1
  catch problem
    read(z)
    count: Number = problem          #! not String
  return "done"                      #! the result of 'main' must be Number
""",
    "symbols": """
flow main(total: Number)
  totl + 1                           #! unbound symbol 'totl'; did you mean 'total'?
  "{nobody}" + peek earlier
  when total
    some = 1
  else
    some                             #! unbound symbol 'some'
  some
  repeat 3, until: done -> rounds
    when total
      [last, inner, rounds]          #! unbound symbol 'rounds'
    each item in [1]
      inner = item
    last = 1
    done = true
  parallel
    branch left
      private = 1
    branch right
      left                           #! unbound symbol 'left'
  [left, right, private]             #! unbound symbol 'private'
  each one in rounds, parallel: 2 -> all
    hidden = one
  [all, hidden]                      #! unbound symbol 'hidden'
  race 1s -> won
    branch a
      mine = 1
    branch b
      mine                           #! unbound symbol 'mine'
  saga
    step
      booked = won
    undo
      booked
  scope held = now()
    used = held
  finally
    [used, mine]
  await answer = "person"
  ctx pack
    include answer, absent           #! unbound symbol 'absent'
  pack += held
  other += held                      #! unbound symbol 'other'
  repeat 10000001                    #! at most 10,000,000
    input                            #! unbound symbol 'input'
agent_loop turn
  input
journey greet
  flow
    anything
""",
    "formulas": """
flow main(xs: List<Any>, limit: Number, more: Any)
  filter(xs, where: "len(it) > limit", vars: { limit })
  filter(xs, where: "it > limit", vars: more)
  filter(xs, where: "it > limit")    #! only 'it' and the fields of 'vars'
  filter(xs, where: "it >")          #! expected an expression
  map(xs, expr: "read(it)")          #! only pure functions
  map(xs, expr: "lenn(it)")          #! did you mean 'len'?
""",
    "declarations": """
flow main(a: Any, a: Any)            #! parameter 'a' is already declared
flow main                            #! flow 'main' is already declared on line 2
op read                              #! already an operation
  1
op len                               #! already a pure function
  1
agent main
""",
    "syntax errors do not cascade": """
flow main
  x = 1 +                            #! expected an expression
  now() -> moment                    #! binds a block's result
  write(path: x, content: moment)
  nothing                            #! unbound symbol 'nothing'
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_problem_is_reported_on_its_line_and_nothing_else(name: str) -> None:
    source = PROGRAMS[name]
    expected = [
        (number, fragment.strip())
        for number, line in enumerate(source.split("\n"), 1)
        for fragment in line.split("#!")[1:]
    ]
    _, problems = check(source, "main.flux", OPERATIONS)
    assert [p.at.line for p in problems] == [number for number, _ in expected], problems
    for problem, (_, fragment) in zip(problems, expected, strict=True):
        assert fragment in problem.message


def test_loading_shows_every_error_and_syntax_alone_needs_no_operations() -> None:
    source = "flow main\n  raed('a')\n  return x\n"
    assert load(source, "main.flux", None).file == "main.flux"
    with pytest.raises(InvalidProgram) as caught:
        load(source, "main.flux", OPERATIONS)
    assert str(caught.value).split("\n") == [
        "main.flux:2:3: error: unknown operation 'raed'; did you mean 'read'?",
        "  2 |   raed('a')",
        "    |   ^^^^",
        "main.flux:3:10: error: unbound symbol 'x'",
        "  3 |   return x",
        "    |          ^",
    ]


def test_a_flood_of_mistakes_is_reported_whole_with_suggestions_for_the_first() -> None:
    body = "".join(f"  value_{n + 1} = valeu_{n}\n" for n in range(1000))
    _, problems = check(f"flow main(value_0: Any)\n{body}", "main.flux", OPERATIONS)
    assert len(problems) == 1000
    assert "did you mean 'value_0'" in problems[0].message
    assert problems[-1].message == "unbound symbol 'valeu_999'"
