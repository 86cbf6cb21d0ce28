flow last-statement-is-the-result
  goal "Show what a flow gives"
  x = 1
  x = x + 1  #=> 2

flow empty  #=> null

flow return-leaves-every-block
  each n in [1, 2, 3]
    when n == 2
      return n  #=> 2
  0

flow typed-bind
  x: List<Number> = parse("[1, true]", as: "json")  #! List<Number>

flow typed-result -> Number  #! the result of typed-result
  parse("[]", as: "json")

flow when-else-unless
  each n in [0, "false", "x"] -> seen
    when n
      a = "yes"
    else
      a = "no"
    unless n
      a = a + "!"
    a
  seen  #=> ["no!", "no!", "yes"]

flow match-compares-as-json
  each v in [1, true, "1", null] -> kinds
    match v
      case true
        "bool"
      case 1
        "number"
      case "1"
        "text"
      default
        "other"
  kinds  #=> ["number", "bool", "text", "other"]

flow match-without-a-case
  match 3  #! no case matches 3
    case 1
      "one"

flow repeat-until-reads-the-body
  n = 0
  repeat 10, until: done -> rounds
    n = n + 1
    done = n == 3
    n
  rounds  #=> [1, 2, 3]

flow repeat-with-until-as-its-first-line
  repeat 5
    until path_exists("log") && file_stat("log").line_count == 2
    append(path: "log", content: "x\n")
  read("log")  #=> "x\nx\n"

flow repeat-past-its-limit
  n = 10000000 + 1
  repeat n  #! 10,000,000 rounds at most
    n

flow each-collects-and-flattens
  each $x in [[1], [2, 3]] -> flat $all
    x
  each x in [] -> none
    x
  [all, none]  #=> [[1, 2, 3], []]

flow each-needs-a-list
  each x in first([read("a.txt")])  #! each needs a list
    x

flow assert-names-its-values
  n = 3
  assert n < 2  #! assertion failed: n is 3

flow assert-with-a-message
  n = 3
  assert n < 2, "{n} is too many"  #! 3 is too many

flow calls-nest-in-expressions
  { files: len(glob("*")), size: file_stat("a.txt").size_bytes + 1 }  #=> {"files": 2, "size": 9}

flow short-circuits-skip-calls
  a = false && write(path: "x", content: "")
  b = path_exists("a.txt") || write(path: "x", content: "")
  c = !(true && path_exists("x"))
  [a, b, c]  #=> [false, true, true]

flow call-spellings
  path = "a.txt"
  limit = 1
  a = do read path, limit
  [a, read({ path: path, offset: 1 }), read(path, limit: null)]  #=> ["one\n", "two\n", "one\ntwo\n"]

flow await-is-skipped-by-its-condition
  await x = "never", when: false
  x  #=> null

flow an-operation-fails-on-its-line
  x = 1
  read("missing.txt")  #! missing.txt
