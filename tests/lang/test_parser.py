import json
from collections.abc import Callable
from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from flux.exceptions import InvalidValue
from flux.lang import tree
from flux.lang.diagnostics import render
from flux.lang.parser import parse, parse_expression
from flux.lang.tree import Span


def show(value: object) -> str:
    """A tree without its places, and without trailing fields that are empty."""
    match value:
        case tree.Symbol(name):
            return name
        case tree.Constant(constant):
            return json.dumps(constant)
        case tree.Binary(operator, left, right):
            return f"({show(left)} {operator} {show(right)})"
        case tree.Argument(name, argument):
            return f"{name}: {show(argument)}" if name else show(argument)
        case tree.Evaluate(inner) | tree.JsonNode(_, inner):
            return show(inner)
        case tree.Node():
            fields = [field for field in astuple(value) if not isinstance(field, Span)]
            while fields and (fields[-1] is False or fields[-1] in (None, ())):
                fields.pop()
            return f"{type(value).__name__}({', '.join(map(show, fields))})"
        case tuple():
            return f"[{', '.join(map(show, value))}]"
    return str(value)


def flow(body: str) -> str:
    return "flow f\n" + indent(body, "  ")


def clean(source: str) -> tree.Program:
    program, problems = parse(source)
    assert problems == []
    return program


def body_of(program: tree.Program) -> tree.Block:
    declaration = program.declarations[0]
    assert isinstance(declaration, tree.Flow)
    return declaration.body


def at_json(**node: object) -> str:
    return f"@json {json.dumps(node)}"


VAR = {"kind": "var", "name": "x"}
EXPRESSIONS = {
    "a || b && c == d < e + f * g": "(a || (b && (c == (d < (e + (f * g))))))",
    "a - b - (c-d) / -2": "((a - b) - ((c - d) / -2))",
    "!-a.b": 'Unary(!, Unary(-, Access(a, "b")))',
    "x.0.1": "Access(Access(x, 0), 1)",
    "x [i]?.f": 'Access(Access(x, i, True), "f")',
    "[2.0, 1e3, 1e23, 0.5, true, $true,]": f"ListOf([2, 1000, {10**23}, 0.5, true, true])",
    '{ k: 1, "a-b": 2, $n }': "ObjectOf([Field(k, 1), Field(a-b, 2), Field(n, n)])",
    "web.fetch-2(u, when: 1,\n b)": "Call(web.fetch-2, [u, when: 1, b])",
    "n-len(x) + n-(1)": "((Call(n-len, [x]) + n) - 1)",
    "$n-len(x)": "(n - Call(len, [x]))",
    r"""'\'\u00e9\ud83d\ude00\\'""": "Text('é😀\\)",
    '"""a\\n "#"\r\n b"""': 'Text(a\\n "#"\n b, True)',
    "peek $x || peek": "(Peek(x) || peek)",
    'thing file path "a"': "Thing(file, path, Text(a))",
    'thing custom "k" key "v"': "Thing(k, key, Text(v), True)",
    at_json(kind="lit", value={"a": [1]}): "ObjectOf([Field(a, ListOf([1]))])",
    at_json(kind="jq", path=".a[0]", input=VAR): 'Access(Access(x, "a"), 0)',
    at_json(kind="expr", formula="a.b + '{c}'", vars={"a": VAR}): '(FormulaAccess(x, "b") + "{c}")',
}
STATEMENTS = {
    "$x: list<STRING>= do a.b 1, k: 2": "Bind(x, Call(a.b, [1, k: 2]), Type(List, Type(String)))",
    "budget = 1\nbudget\nbudget[0]": "Bind(budget, 1), budget, Access(budget, 0)",
    "@effect(network)\nx = f()": "Bind(x, Call(f), None, [network])",
    "return\nreturn(1)\nreturn -1": "Return(null), Return(1), Return(-1)",
    'repeat("a", 2)\nretry-all()': "Call(repeat, [Text(a), 2]), Call(retry-all)",
    "x = [\n1,\n\n    2\n]": "Bind(x, ListOf([1, 2]))",
    "when(a)\n    b\nelse\n    c": "When(a, [b], [c])",
    "unless a\n  b": "When(a, [b], None, True)",
    "match a\n  case -1\n    b\n  default\n    c": "Match(a, [Case(-1, [b])], [c])",
    'route a\n  case "x"\n    b': "Route(a, [Case(x, [b])])",
    "fallback -> $r\n  branch\n    a": "Fallback([Arm(None, [a])], r)",
    "repeat 3, until: c -> r\n  a": "Repeat(3, [a], c, r)",
    "repeat n\n  until c\n  a": "Repeat(n, [a], c)",
    "each $x in xs, parallel: 2 -> flat r\n  a": "Each(x, xs, [a], 2, r, True)",
    "each x in xs -> flat\n  a": "Each(x, xs, [a], None, flat)",
    "loop for 1m, every: 5s, until: c -> r\n  a": "Loop(60000, 5000, [a], c, r)",
    "loop for 5000 every 100\n  a": "Loop(5000, 100, [a])",
    "seq -> r\n  a": "Seq([a], r)",
    "pipe -> r\n  a()\n  do b": "Pipe([Call(a), Call(b)], r)",
    "parallel\n  branch $x\n    a": "Parallel([Arm(x, [a])])",
    "race 1h -> r\n  branch x\n    a": "Race(3600000, [Arm(x, [a])], r)",
    'assert a, "m"': "Assert(a, Text(m))",
    'verify a contains "t": "m"': "Verify(a, Text(t), Text(m))",
    "try\n  a\ncatch $e\n  b": "Try([a], e, [b])",
    "try\n  a\ncatch = 1": "Try([a]), Bind(catch, 1)",
    "retry 3 backoff linear delay 50 -> r\n  a": "Retry(3, [a], linear, 50, r)",
    "timeout 250ms\n  budget 2 -> r\n    a": "Timeout(250, [Budget(2, [a], r)])",
    'with_tools ["a", "b.c"]\n  a': "WithTools([a, b.c], [a])",
    'confirm "m" risk destructive': "Confirm(Text(m), [], critical)",
    'throttle "n", max: 2, per: 1s\n  a': "Throttle(Text(n), 2, 1000, [a])",
    'debounce "n", wait: 5\n  a': "Debounce(Text(n), 5, [a])",
    "memo x: Claim = f()": "Memo(x, Call(f), Type(Claim))",
    'once "l" -> r\n  a\ncheckpoint "c"': "Once(Text(l), [a], r), Checkpoint(c)",
    'await x: Bool = "e" when c\nawait "e"': "Await(Text(e), x, Type(Bool), c), Await(Text(e))",
    "scope x = f()\n  a\nfinally\n  b": "Scope(Bind(x, Call(f)), [a], [b])",
    "saga\n  step\n    a\n  undo\n    b\n  step\n    c": (
        "Saga([SagaStep([a], [b]), SagaStep([c])])"
    ),
    'ctx $p\n  purpose "w"\n  budget 9\n  include a, $b\n  exclude c': (
        "Pack(p, Text(w), 9, [a, b], [c])"
    ),
    "ctx += a, b": "Extend(ctx, [a, b])",
    at_json(kind="bind", name="y", value=VAR): "Bind(y, x)",
}
DECLARATIONS = {
    "flow a-b(p?: number) -> Any": (
        "Flow(flow, a-b, [], [Parameter(p, Type(Number), True)], Type(Any))"
    ),
    'flow f\ngoal "g"\n  a': "Flow(flow, f, [Goal(g), a])",
    'op a.b\n  effects [read, "x"]\n  risk = 1': (
        "Flow(op, a.b, [Bind(risk, 1)], [], None, [Setting(effects, ['read', 'x'])])"
    ),
    "agent_loop l\n  a": "Flow(agent_loop, l, [a])",
    "journey j\n  agent a-b\n  flow\n    a": (
        "Flow(journey, j, [a], [], None, [Setting(agent, a-b)])"
    ),
    "permissions\n  allow [web.fetch]": (
        "Section(permissions, None, [Setting(allow, ['web.fetch'])])"
    ),
    'channel c\n  token secret "T"': "Section(channel, c, [Setting(token, Secret(T))])",
    "gadget g\n  size -1": "Section(gadget, g, [Setting(size, -1)])",
    "board b\n  column a b\n    x = (": "Section(board, b)",
}
MISTAKES = {
    "if a:\n  b\nelse\n  c": "write 'when condition'",
    "for x in xs:\n  b": "write 'each item in list'",
    "while a\n  b": "needs a bound",
    "when a:\n  b\nelse\n  c": "remove the ':'",
    "when a and b\n  b": "write '&&'",
    "when a = 1\n  b": "write '=='",
    "when not a\n  b": "write '!'",
    "when a\n  b\nelif c\n  d\nelse\n  e": "did you mean 'else'?",
    "when a": "expected an indented block",
    "else\n  a": "must follow the block of a 'when'",
    "mtach a\n  case 1\n    b": "did you mean 'match'?",
    "match a +\n  case 1\n    b": "expected an expression",
    'print "a"': "a call is written 'print(…)'",
    "given a\n  b\nelse\n  c": "expected the end of the line",
    "retrun a": "did you mean 'return'?",
    "try x\n  a\ncatch\n  b": "expected the end of the line",
    "repeat\n  a": "'repeat' needs a bound",
    "repeat until c\n  a": "'repeat' needs a bound",
    "loop\n  a": "'loop' needs a bound",
    "retry, delay: 1s\n  a": "'retry' needs a bound",
    "retry 3, dealy: 1s\n  a": "did you mean 'delay'?",
    "retry 3, backoff: linaer\n  a": "did you mean 'linear'?",
    "timeout 5sec\n  a": "a unit of time",
    'throttle "n", max: 1\n  a': "needs 'per'",
    "pipe\n  1": "must be a call",
    "@effect(read)\nf()": "above a bind",
    "x = f(1,\ny = 2": "unclosed '('",
    "x = [\n  1,\n  2\ng()": "unclosed '['",
    "x = f(a=1)": "write 'a: value'",
    'x = "a\\"': "unterminated string",
    'x = """a': "unterminated string",
    r'x = "\d"': "invalid escape",
    r'x = "\ud800"': "lone surrogate",
    "x = 1e999": "finite",
    "x = " + "9" * 4301: "limit of 4300 digits",
    "x = -" + "9" * 4300: "at most 4300 digits",
    "timeout " + "9" * 4300 + "h\n  a": "at most 4300 digits",
    "x = 1" + " + 1" * 109: "chain of operators is too long",
    "when a\n  x = a.b" + " + 1" * 99: "split it by binding a part to a name",
    "x += 1": "write 'x = x + 1'",
    "x += f(a)": "write 'x = x + …'",
    "x =\u00a01": "U+00A0 (no-break space); write an ordinary space",
    "a\n\u00a0b": "no-break space",
    "a\n  b": "unexpected indentation",
    "when a\n    b\n  c": "matches no enclosing block",
    "when a\n\tb": "a tab in indentation",
    "x = " + at_json(kind="lti"): "did you mean 'lit'?",
    "x = @json {kind: 'lit'}": "strict JSON",
}


def nested_blocks(levels: int, header: str = "when a", step: int = 1) -> str:
    return (
        "".join(indent(header, " " * step * n) + "\n" for n in range(levels))
        + " " * step * levels
        + "a"
    )


NESTINGS: dict[str, Callable[[int], str]] = {
    "blocks": nested_blocks,
    "cases": lambda n: nested_blocks(n, "match a\n case 1", 2),
    "both": lambda n: nested_blocks(50) + ".b" * (n - 50),
    "lists": lambda n: "[" * n + "]" * n,
    "objects": lambda n: "{a:" * n + "1" + "}" * n,
    "calls": lambda n: "f(a:" * n + "1" + ")" * n,
    "parentheses": lambda n: "1+(" * n + "1" + ")" * n,
    "unary": lambda n: "!" * n + "a",
    "fields": lambda n: "a" + ".b" * n,
    "operators": lambda n: "1" + "+1" * n,
    "chains": lambda n: "(a" + ".b" * 50 + ")" + "+1" * (n - 50),
    "types": lambda n: "x: " + "List<" * n + "Any" + ">" * n + " = 1",
    "json": lambda n: '@json {"kind":"lit","value":' + "[" * (n - 1) + "]" * (n - 1) + "}",
    "formula": lambda n: at_json(kind="expr", formula="f(" * n + ")" * n),
}


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_expression(text: str) -> None:
    assert show(parse_expression(text)) == EXPRESSIONS[text]


@pytest.mark.parametrize("text", STATEMENTS)
def test_statement(text: str) -> None:
    assert show(body_of(clean(flow(text)))) == f"[{STATEMENTS[text]}]"


@pytest.mark.parametrize("text", DECLARATIONS)
def test_declaration(text: str) -> None:
    assert show(clean(text).declarations) == f"[{DECLARATIONS[text]}]"


@pytest.mark.parametrize("text", MISTAKES, ids=lambda text: text[:40])
def test_one_mistake_gives_one_error_that_says_what_to_do(text: str) -> None:
    [problem] = parse(flow(text))[1]
    assert MISTAKES[text] in problem.message


def test_every_problem_comes_in_one_pass_and_names_stay_bound() -> None:
    program, problems = parse("flwo f(a, b)\n  x = f(1\n  seq 3 -> y\n    z = *\n  g(x))\nflow g")
    assert [problem.at.line for problem in problems] == [1, 2, 3, 4, 5]
    assert "did you mean 'flow'?" in problems[0].message
    assert show(program.declarations) == (
        "[Flow(flow, f, [Bind(x, Invalid()), Seq([Bind(z, Invalid())], y), Invalid()], "
        "[Parameter(a, Type(Any), True), Parameter(b, Type(Any), True)]), Flow(flow, g)]"
    )


def test_line_ends_and_a_byte_order_mark_change_nothing() -> None:
    source = flow("when a\n  b")
    assert (
        clean("\ufeff" + source.replace("\n", "  \r\n")).declarations == clean(source).declarations
    )


def test_nodes_and_comments_know_their_place() -> None:
    program = clean('# top\nflow f\n  x = """a\nb""" + web.get(u).key # why \n')
    assert [(comment.text, comment.at) for comment in program.comments] == [
        ("# top", Span(1, 1, 5)),
        ("# why", Span(4, 23, 5)),
    ]
    [bind] = body_of(program)
    [total] = tree.children(bind)
    text, access = tree.children(total)
    call, _ = tree.children(access)
    places = [astuple(node.at) for node in (bind, text, total, call, access)]
    assert places == [(3, 3, 1), (3, 7, 4), (4, 6, 1), (4, 8, 7), (4, 19, 3)]


@pytest.mark.parametrize("shape", NESTINGS)
def test_nesting_stops_at_100_levels(shape: str) -> None:
    clean(flow(NESTINGS[shape](100)))
    for levels in (101, 1500):
        [problem] = parse(flow(NESTINGS[shape](levels)))[1]
        assert "100 levels" in problem.message


def test_formulas_cannot_multiply_a_tree() -> None:
    node: dict[str, object] = dict(VAR)
    for _ in range(30):
        node = {"kind": "expr", "formula": "a+a", "vars": {"a": node}}
    with pytest.raises(InvalidValue, match="too often"):
        parse_expression(at_json(**node))


def test_the_source_limit_counts_bytes() -> None:
    [problem] = parse("#" + "é" * 4 * 1024 * 1024)[1]
    assert "8 MiB" in problem.message


@pytest.mark.parametrize("text", ["", "a +", "a b", "a = 1", "'\ud800'"], ids=ascii)
def test_a_broken_expression_raises_with_its_cause(text: str) -> None:
    with pytest.raises(InvalidValue, match=r"expected|surrogate"):
        parse_expression(text)


SAMPLES = [*DECLARATIONS, *(flow(text[:99]) for text in (*EXPRESSIONS, *STATEMENTS, *MISTAKES))]
NOISE = st.sampled_from([*"\n\r\t \"'\\#$@()[]{},:.?=-1é\ud800", '"""', "->", "\n  ", "flow "])
EDITS = st.lists(st.tuples(st.integers(0, 120), st.integers(0, 6), NOISE | st.text(max_size=3)))


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.sampled_from(SAMPLES), EDITS)
def test_no_input_crashes_the_parser(source: str, edits: list[tuple[int, int, str]]) -> None:
    for start, length, noise in edits:
        source = source[:start] + noise + source[start + length :]
    program, problems = parse(source)
    render(problems, program.file, program.source)
    lines = program.source.split("\n")
    assert all(1 <= p.at.column <= len(lines[p.at.line - 1]) + 1 for p in problems)
    assert problems or "Invalid()" not in show(program.declarations)
