"""Expressions, from their text to their value."""

import operator
import random
from fractions import Fraction

import pytest

from flux.exceptions import InvalidValue, RunError
from flux.lang.evaluate import compile_expression
from flux.lang.parser import parse_expression
from flux.lang.semantics import MissingField
from flux.values import Json, to_json

SYMBOLS = {
    "n": 3,
    "yes": True,
    "name": "Ada",
    "braced": "{name}",
    "user": {"id": 7, "tags": ["a", "b"], "content-type": "text"},
    "reply": ' {"items": [1.0, 2.5]}',
    "rows": [{"k": 1, "on": True}, {"k": True}, {"k": 5, "on": "false"}],
}


def evaluate(text: str, **symbols: Json) -> Json:
    return compile_expression(parse_expression(text))(SYMBOLS | symbols)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + n * 2 - -1", 8),
        ("[6 / 2, 7 / 2, 0.5 * 4, n + 0.5]", [3, 3.5, 2, 3.5]),
        ("100000000000000000002 / 2", 50000000000000000001),
        ("name + n + [yes]", "Ada3[true]"),
        ("[yes == 1, [{a: yes}] == [{a: 1}], {a: 1, b: 2} != {b: 2, a: 1}]", [False] * 3),
        ("['a' < 'b', n >= 3, !'0', name && n, n || nothing]", [True] * 5),
        ("'false' && nothing", False),
        ("[user.tags[1], user.tags.0, user['content-type']]", ["b", "a", "text"]),
        ("reply.items", [1, 2.5]),
        ("[user.age?, user.home.city?, user.tags[2]?]", [None] * 3),
        ("user.home.city == null", True),
        ("{ n, 'a-b': 2 }", {"n": 3, "a-b": 2}),
        ("thing file path name", {"kind": "file", "selector": {"path": "Ada"}}),
        ("[len(name), len(user), len({ items: rows }), len({ a: 1 }), len({})]", [3, 3, 3, 1, 0]),
        ("[parse(' 42 ', as: 'i64'), parse('2.0', 'f64'), parse(1, 'bool')]", [42, 2, True]),
        ("[parse('[1]', as: 'json'), parse([1], as: 'json')]", [[1], "[1]"]),
        ("parse({ q: 'a b&', gone: null, yes }, as: 'form')", "q=a+b%26&yes=true"),
        pytest.param("9" * 4300 + " > 1", True, id="the longest integer"),
        ("map(rows, expr: \"fmt('{it.on?}')\")", ["true", "null", "false"]),
        ("map(rows, 'on?')", [True, None, "false"]),
        ("map([1, 2], expr: 'it * n', vars: { n })", [3, 6]),
        ("map(rows, expr: \"fmt('k={it.k}')\")", ["k=1", "k=true", "k=5"]),
        ("filter(rows, by: 'k', equals: 1)", [{"k": 1, "on": True}]),
        ("filter(rows, by: 'on', equals: null)", [{"k": True}]),
        ("filter(rows, by: 'on?')", [{"k": 1, "on": True}]),
        ("filter(rows, where: 'it.' + 'on?')", [{"k": 1, "on": True}]),
        ("filter([0, 1, '', 'x'], where: null)", [1, "x"]),
        ("filter([name, braced], where: \"it == '{name}'\", vars: { name })", ["{name}"]),
    ],
)
def test_an_expression_gives_its_value(text: str, expected: Json) -> None:
    assert to_json(evaluate(text)) == to_json(expected)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("hi {name}, {n} {user.tags} {user.tags.1}", 'hi Ada, 3 ["a","b"] b'),
        ("{nobody} {nobody.a} { name } {} {%0}", "{nobody} {nobody.a} { name } {} {%0}"),
        ("{nobody.txt} {n.a?} {name?} {reply.items.0}", "{nobody.txt} null {name?} 1"),
        ("{user.id?} {user.age?} {user.home.city?}", "7 null null"),
        ('{"a":{"b":{n}}}', '{"a":{"b":3}}'),
        ("{{name}} {{nobody}} {{{name}}}", "Ada {nobody} {Ada}"),
        ('{{"a": {"b": 1}}} }}', '{"a": {"b": 1}} }}'),
        ("{braced}", "{name}"),
    ],
)
def test_a_string_fills_only_the_holes_that_lead_somewhere(template: str, expected: str) -> None:
    assert evaluate(f"'{template}'", **{"%0": 1}) == expected
    assert evaluate(f"fmt('{template}')") == expected


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("nmae", RunError, "unbound symbol 'nmae'; did you mean 'name'?"),
        ("nmae + 1", RunError, "unbound symbol 'nmae'"),
        ("n / 0", RunError, "cannot divide 3 by zero"),
        ("user.age", MissingField, "no field 'age' in an object that has id, tags, content-type"),
        ("user.tags[2]", MissingField, "no item 2 in a list of length 2"),
        ("len(user.age) + 1", MissingField, "no field 'age'"),
        ("'hi {user.age}'", MissingField, "no field 'age' in an object that has id, tags"),
        ("'{rows.3}'", MissingField, "in a list of length 3"),
        ("map([1, 0], expr: '1 / it')", RunError, "in 'expr', for item 1 (0): cannot divide"),
        ("filter(rows, where: 'it.k > 0')", InvalidValue, """'where', for item 1 ({"k":true})"""),
        ("all([1, 'a'], where: 'it > 0')", InvalidValue, """'where', for item 1 ("a")"""),
        ("parse('no', as: 'json')", InvalidValue, "'no' as JSON: it is not a JSON value"),
        ("parse('[1,', as: 'json')", InvalidValue, "ends before its closing bracket"),
        ("user[yes]", InvalidValue, "the Bool true"),
        ("yes + 1", InvalidValue, "the Bool true and the Number 1"),
        ("n < name", InvalidValue, 'the Number 3 and the String "Ada"'),
        ("-name", InvalidValue, 'cannot negate the String "Ada"'),
        ("1e308 * 10 * 0.3", InvalidValue, "finite"),
        ("len(n)", InvalidValue, "argument 'items' of 'len' must be List or Object or String"),
        ("parse('3.5', as: 'i64')", InvalidValue, "not a whole number"),
        ("parse('nan', as: 'f64')", InvalidValue, "not a number"),
        ("parse(n, as: name)", InvalidValue, "one of i64, f64"),
        ("parse(user, as: 'form')", InvalidValue, "field 'tags'"),
        ("map(rows)", InvalidValue, "one of 'path' and 'expr'"),
        ("filter(rows, where: 'read(it)')", InvalidValue, "'read' is not a pure function"),
        ("filter(rows, where: 'it.k == n')", RunError, "unbound symbol 'n'"),
    ],
)
def test_an_error_names_the_values(text: str, error: type[RunError], message: str) -> None:
    with pytest.raises(RunError) as caught:
        evaluate(text)
    assert type(caught.value) is error
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "!user.agee?",
        "user.agee? != 'blocked'",
        "user.agee? == user.id",
        "user.id && user.agee?",
        "user.agee? || true",
        "'age: ' + user.agee?",
        "!user['agee']?",
        "!user.tags[5]?",
        "'{name.first?}'",
        "filter(rows, where: '!it.onn?')",
        "all(rows, where: 'it.onn? != 1')",
        "map(rows, expr: 'it.onn?')",
        "map(rows, expr: \"fmt('{it.onn?}')\")",
        "map(rows, path: 'onn?')",
        "filter(rows, by: 'onn?', equals: 1)",
        "sort(rows, by: 'onn?')",
        "dedupe(rows, by: 'onn?')",
        "group_by(rows, 'onn?')",
        "count_by(rows, 'onn?')",
        '@json {"kind": "expr", "formula": "!user.agee?"}',
    ],
)
def test_a_missing_field_is_an_error_without_its_question_mark(text: str) -> None:
    evaluate(text)
    with pytest.raises(MissingField):
        evaluate(text.replace("?", ""))


def test_a_path_finds_a_field_whose_name_ends_in_a_question_mark() -> None:
    assert evaluate("map([{ 'Paid?': 1 }, { Paid: 2 }, {}], path: 'Paid?')") == [1, 2, None]


def test_a_missing_field_may_be_compared_with_null() -> None:
    text = "[user.a.b == null, null != user.a, any(rows, where: 'it.z != null && it.z > 1')]"
    assert evaluate(text) == [True, False, False]


def test_integer_arithmetic_is_exact_whatever_form_its_operands_take() -> None:
    chance = random.Random(1)
    operators = {"+": operator.add, "-": operator.sub, "*": operator.mul, "<": operator.lt}
    for _ in range(200):
        a, b = (chance.randrange(1, 10 ** chance.choice([1, 19, 40])) for _ in "ab")
        symbol = chance.choice(list(operators))
        for left, right in [("a", "b"), ("a", b), (a, "b"), (a, b)]:
            assert evaluate(f"{left} {symbol} {right}", a=a, b=b) == operators[symbol](a, b)
        assert evaluate("a * b / b", a=a, b=b) == a
        assert evaluate("a / b", a=a, b=b) == (float(Fraction(a, b)) if a % b else a // b)


@pytest.mark.parametrize(
    ("text", "start", "limit"),
    [
        ("x + x", "text", "64 MiB"),
        ("'{x}{x}'", "text", "64 MiB"),
        ("[x, x]", 1, "64 MiB"),
        ("{ a: x, b: x }", 1, "64 MiB"),
        ("map([1, 2], expr: 'x', vars: { x })", 1, "64 MiB"),
        ("[x]", 1, "100 levels"),
        ("filter([x, 1])", 1, "100 levels"),
        ("x * x", 3, "4300 digits"),
        ("x + x", -1, "4300 digits"),
    ],
)
def test_a_value_that_grows_in_a_loop_meets_a_limit(text: str, start: Json, limit: str) -> None:
    grow, symbols = compile_expression(parse_expression(text)), {"x": start}
    with pytest.raises(InvalidValue, match=limit):
        for _ in range(20_000):
            symbols["x"] = grow(symbols)


def test_a_small_part_of_a_large_value_is_not_taken_for_large() -> None:
    text = "[filter([big, 1], equals: 1), filter([big, 2], equals: 2)]"
    assert evaluate(text, big="x" * 40_000_000) == [[1], [2]]
