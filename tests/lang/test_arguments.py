"""Which parameter each argument fills."""

import pytest

from flux.lang.arguments import bind_arguments, pipe_slot
from flux.lang.evaluate import compile_expression
from flux.lang.functions.function import pure
from flux.lang.parser import parse_expression
from flux.lang.signature import Signature, Slot
from flux.lang.tree import Argument, Call, Span, Symbol
from flux.values import Json, Object

STRING = frozenset({"string"})


@pure
def total(start: int, *rest: float) -> float:
    """The sum of the arguments."""
    return start + sum(rest)


SIGNATURES = {
    "glob": Signature("glob", (Slot("path", STRING, required=False), Slot("pattern", STRING))),
    "write": Signature("write", (Slot("path", STRING), Slot("content", STRING))),
    "post": Signature("post", (Slot("body", frozenset({"object"})), Slot("to", required=False))),
    "emit": Signature("emit", (Slot("name", STRING),), open=True),
    "total": total.signature,
}
SYMBOLS = {name: name.upper() for name in ("x", "path", "content", "%0")}


def call(text: str) -> Call:
    node = parse_expression(text)
    assert isinstance(node, Call)
    return node


def bound(node: Call, *, pure: bool) -> list[tuple[str, Json]]:
    arguments = bind_arguments(node, SIGNATURES[node.name], pure=pure)
    return [(name, compile_expression(value)(SYMBOLS)) for name, value in arguments.items()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("write(content: 1, path)", {"content": 1, "path": "PATH"}),
        ("write(content, path)", {"content": "CONTENT", "path": "PATH"}),
        ("write(x)", {"path": "X"}),
        ("glob(x)", {"pattern": "X"}),
        ("glob(path)", {"path": "PATH"}),
        ("glob('*', path)", {"pattern": "*", "path": "PATH"}),
        ("glob({ pattern: 1, path })", {"pattern": 1, "path": "PATH"}),
        ("post({ body: 1 })", {"body": 1}),
        ("post({ to: 1, other: 2 })", {"body": {"to": 1, "other": 2}}),
        ("emit(name: 1, x)", {"name": 1, "x": "X"}),
        ("write(path: 1, path: 2, other: 3, 4)", {"path": 1}),
    ],
)
def test_an_operation_takes_arguments_by_name(text: str, expected: Object) -> None:
    assert bound(call(text), pure=False) == list(expected.items())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("write(content, path)", {"path": "CONTENT", "content": "PATH"}),
        ("write(content: 1, path)", {"content": 1, "path": "PATH"}),
        ("write({ content, path })", {"content": "CONTENT", "path": "PATH"}),
        ("total(1, x, 3)", {"start": 1, "rest": ["X", 3]}),
    ],
)
def test_a_function_takes_arguments_by_position(text: str, expected: Object) -> None:
    assert bound(call(text), pure=True) == list(expected.items())


def test_a_variadic_function_receives_the_rest_spread_out() -> None:
    assert repr(total.apply([1, [1.5, 0.5]])) == "3"
    assert total.description == "The sum of the arguments."


@pytest.mark.parametrize("pure", [False, True])
def test_a_lifted_call_is_not_a_lone_name(pure: bool) -> None:
    at = Span(1, 1)
    lifted = Argument(None, Symbol("%0", at=at), at=at)
    node = Call("write", (*call("write(content: 1)").arguments, lifted), at=at)
    assert bound(node, pure=pure) == [("content", 1), ("path", "%0")]


def test_a_pipe_fills_the_first_unfilled_required_parameter() -> None:
    calls = map(call, ["write()", "write('a')", "glob(path)", "glob('*')"])
    slots = [pipe_slot(node, SIGNATURES[node.name]) for node in calls]
    assert slots == ["path", "content", "pattern", None]
