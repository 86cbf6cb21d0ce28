"""The syntax tree: what the parser builds, and the analyzer and the interpreter read.

Durations are whole milliseconds. `into` is the symbol after `->`. A symbol's name has no `$`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import astuple, replace

from flux.values import Json


class Span(Struct, frozen=True, gc=False):
    """The position of a node's main token, counted from 1, and its width in characters."""

    line: int
    column: int
    width: int = 1


class Node(Struct, frozen=True, kw_only=True):
    at: Span


class Type(Node, frozen=True):
    """A type annotation. `item` is the T of `List<T>`. A built-in name has its usual case."""

    name: str
    item: Type | None = None


# Expressions


class Constant(Node, frozen=True):
    """A value that stands as it is: null, a Bool, a Number, or a field's name."""

    value: Json


class Text(Node, frozen=True):
    """A string literal, its escapes decoded and its `{name}` holes not yet filled."""

    template: str
    verbatim: bool = False


class Symbol(Node, frozen=True):
    name: str


class ListOf(Node, frozen=True):
    items: tuple[Expression, ...]


class Field(Node, frozen=True):
    name: str
    value: Expression


class ObjectOf(Node, frozen=True):
    fields: tuple[Field, ...]


class Access(Node, frozen=True):
    """A field or item access. `x.f` and `x.0` have a Constant key, and `x[e]` any expression."""

    target: Expression
    key: Expression
    optional: bool = False


class FormulaAccess(Access, frozen=True):
    """An access in the formula of a `@json` node. In a run that 0.1.0 began, it is optional."""


class Unary(Node, frozen=True):
    operator: str
    operand: Expression


class Binary(Node, frozen=True):
    operator: str
    left: Expression
    right: Expression


class Argument(Node, frozen=True):
    """An argument as written. Which parameter an unnamed one fills depends on the callee."""

    name: str | None
    value: Expression


class Call(Node, frozen=True):
    """A call of an operation or of a pure function, such as `parse` or `fmt`."""

    name: str
    arguments: tuple[Argument, ...]


class Peek(Node, frozen=True):
    name: str


class Thing(Node, frozen=True):
    kind: str
    selector: str
    value: Expression
    custom: bool = False


class JsonNode(Node, frozen=True):
    """`@json {…}` as written, and the ordinary expression that it means."""

    source: str
    meaning: Expression


class Invalid(Node, frozen=True):
    """Stands where the parser reported an error, so that the rest can still be analyzed."""


Expression: TypeAlias = (
    Constant
    | Text
    | Symbol
    | ListOf
    | ObjectOf
    | Access
    | Unary
    | Binary
    | Call
    | Peek
    | Thing
    | JsonNode
    | Invalid
)


# Statements


class Bind(Node, frozen=True):
    name: str
    value: Expression
    type: Type | None = None
    effects: tuple[str, ...] = ()


class Evaluate(Node, frozen=True):
    value: Expression


class Return(Node, frozen=True):
    value: Expression


class Goal(Node, frozen=True):
    text: str


class When(Node, frozen=True):
    """A `when` statement or, if `negated`, an `unless`."""

    condition: Expression
    body: Block
    otherwise: Block | None = None
    negated: bool = False


class Case(Node, frozen=True):
    value: Json
    body: Block


class Match(Node, frozen=True):
    subject: Expression
    cases: tuple[Case, ...]
    default: Block | None = None


class Route(Node, frozen=True):
    subject: Expression
    cases: tuple[Case, ...]
    default: Block | None = None


class Arm(Node, frozen=True):
    name: str | None
    body: Block


class Fallback(Node, frozen=True):
    arms: tuple[Arm, ...]
    into: str | None = None


class Repeat(Node, frozen=True):
    count: Expression
    body: Block
    until: Expression | None = None
    into: str | None = None


class Each(Node, frozen=True):
    name: str
    items: Expression
    body: Block
    parallel: Expression | None = None
    into: str | None = None
    flat: bool = False


class Loop(Node, frozen=True):
    duration: int
    every: int
    body: Block
    until: Expression | None = None
    into: str | None = None


class Seq(Node, frozen=True):
    body: Block
    into: str | None = None


class Pipe(Node, frozen=True):
    calls: tuple[Call, ...]
    into: str | None = None


class Parallel(Node, frozen=True):
    arms: tuple[Arm, ...]


class Race(Node, frozen=True):
    duration: int
    arms: tuple[Arm, ...]
    into: str | None = None


class Assert(Node, frozen=True):
    condition: Expression
    message: Expression | None = None


class Verify(Node, frozen=True):
    subject: Expression
    expected: Expression
    message: Expression | None = None


class Try(Node, frozen=True):
    body: Block
    error: str | None = None
    handler: Block | None = None


class Retry(Node, frozen=True):
    attempts: int
    body: Block
    backoff: Literal["none", "linear", "exponential"] = "none"
    delay: int | None = None
    into: str | None = None


class Timeout(Node, frozen=True):
    duration: int
    body: Block
    into: str | None = None


class Budget(Node, frozen=True):
    calls: int
    body: Block
    into: str | None = None


class WithTools(Node, frozen=True):
    tools: tuple[str, ...]
    body: Block
    into: str | None = None


class Confirm(Node, frozen=True):
    """A `confirm` block. The risk `destructive` is stored as `critical`."""

    message: Expression
    body: Block
    risk: Literal["low", "medium", "high", "critical"] | None = None


class Throttle(Node, frozen=True):
    name: Expression
    most: int
    window: int
    body: Block


class Debounce(Node, frozen=True):
    name: Expression
    wait: int
    body: Block


class Memo(Node, frozen=True):
    name: str
    call: Call
    type: Type | None = None
    effects: tuple[str, ...] = ()


class Once(Node, frozen=True):
    label: Expression
    body: Block
    into: str | None = None


class Checkpoint(Node, frozen=True):
    label: str


class Await(Node, frozen=True):
    source: Expression
    name: str | None = None
    type: Type | None = None
    condition: Expression | None = None


class Scope(Node, frozen=True):
    acquire: Bind | None
    body: Block
    cleanup: Block | None = None


class SagaStep(Node, frozen=True):
    body: Block
    undo: Block | None = None


class Saga(Node, frozen=True):
    steps: tuple[SagaStep, ...]


class Pack(Node, frozen=True):
    """A context pack: `ctx name`."""

    name: str
    purpose: Expression | None = None
    budget: int | None = None
    include: tuple[Symbol, ...] = ()
    exclude: tuple[Symbol, ...] = ()


class Extend(Node, frozen=True):
    """An addition to a context pack: `name += a, b`."""

    name: str
    members: tuple[Symbol, ...]


Statement: TypeAlias = (
    Bind
    | Evaluate
    | Return
    | Goal
    | When
    | Match
    | Route
    | Fallback
    | Repeat
    | Each
    | Loop
    | Seq
    | Pipe
    | Parallel
    | Race
    | Assert
    | Verify
    | Try
    | Retry
    | Timeout
    | Budget
    | WithTools
    | Confirm
    | Throttle
    | Debounce
    | Memo
    | Once
    | Checkpoint
    | Await
    | Scope
    | Saga
    | Pack
    | Extend
)
Block: TypeAlias = tuple[Statement, ...]


# Declarations


class Parameter(Node, frozen=True):
    name: str
    type: Type
    optional: bool = False


class Secret(Node, frozen=True):
    """`secret "ENV_NAME"`, which only a setting can hold."""

    variable: str


class Setting(Node, frozen=True):
    """A `key value` line. The value is JSON, with a `Secret` at any depth."""

    key: str
    value: Json


class Flow(Node, frozen=True):
    """`flow`, `op`, `agent_loop` or `journey`: a declaration with a body to run."""

    kind: Literal["flow", "op", "agent_loop", "journey"]
    name: str
    body: Block
    parameters: tuple[Parameter, ...] = ()
    returns: Type | None = None
    settings: tuple[Setting, ...] = ()


class Section(Node, frozen=True):
    """`permissions`, `agent`, `channel`, `datasource` or `trigger`: settings and nothing else."""

    kind: str
    name: str | None
    settings: tuple[Setting, ...]


class Comment(Node, frozen=True):
    """From its `#` to the end of the line."""

    text: str


class Program(Struct, frozen=True):
    """A parsed file. `source` has no byte-order mark, and its lines end in LF."""

    file: str
    source: str
    declarations: tuple[Flow | Section, ...]
    comments: tuple[Comment, ...] = ()


def compares_with_null(node: Binary) -> bool:
    """Whether it asks if a value is there, so that a missing field on its other side is null."""
    nulls = (isinstance(side, Constant) and side.value is None for side in (node.left, node.right))
    return node.operator in ("==", "!=") and any(nulls)


def children(node: Node) -> list[Node]:
    found = []
    for value in astuple(node):
        if isinstance(value, tuple):
            found += [item for item in value if isinstance(item, Node)]
        elif isinstance(value, Node):
            found.append(value)
    return found


def walk(node: Node) -> Iterator[Node]:
    """The node and all under it, in written order."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(children(node))


def outline(
    part: object, respell: Callable[[object], object] = lambda part: part
) -> Iterator[tuple[type, object]]:
    """A tree as a flat sequence, without positions. Parts are typed, so `true` is never `1`."""
    pending = [part]
    while pending:
        part = respell(pending.pop())
        if isinstance(part, Node):
            pending += [getattr(part, name) for name in part.__struct_fields__ if name != "at"]
            yield type(part), None
        elif isinstance(part, tuple | list | dict):
            pending += part.items() if isinstance(part, dict) else part
            yield type(part), len(part)
        else:
            yield type(part), part


N = TypeVar("N", bound=Node)


def map_children(node: N, change: Callable[[Node], Node]) -> N:
    """A copy of the node with `change` applied to each child, in the order of its fields."""

    def changed(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Node) else value

    return replace(node, **{name: changed(getattr(node, name)) for name in node.__struct_fields__})
