"""A workflow is one flow that calls only pure functions, its own ops and connectors' operations.

Its contract is worked out from the calls in its text, whether or not a run would reach them.
"""

from collections.abc import Awaitable, Callable, Iterator
from typing import NoReturn

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.operation import Call, Operation, parameters
from flux.lang import tree
from flux.lang.check import check
from flux.lang.diagnostics import Diagnostic, in_order
from flux.lang.effects import Idempotency
from flux.lang.entries import flows_of
from flux.lang.functions import FUNCTIONS
from flux.lang.parser import parse
from flux.lang.semantics import schema_of
from flux.values import Json, Object, digest
from flux_connectors.definition import RISKS, Direction, Risk
from flux_connectors.inputs import input_schema
from flux_exchange.exchange import Exchange, Target

_FROM_THE_SAFEST: tuple[Idempotency, ...] = ("idempotent", "conditional", "non_idempotent")
_ASKING = tree.Await | tree.Confirm
_REMEMBERING = tree.Memo | tree.Once | tree.Peek | tree.Debounce | tree.Throttle | tree.Checkpoint


class Callee(Struct, frozen=True):
    """An operation, on a connection, with a hash of its definition when that was checked."""

    operation: str
    label: str | None
    definition: str


class Contract(Struct, frozen=True):
    """The worst of what it calls. `calls` go by the names that the source uses."""

    risk: Risk
    idempotency: Idempotency
    direction: Direction
    input_schema: Object
    calls: dict[str, Callee]


def examine(exchange: Exchange, source: str) -> tuple[Contract | None, list[Diagnostic]]:
    """There is a contract only if no problem is an error."""
    called = dict(_called(exchange, parse(source, "")[0]))
    # With every operation known, a mistyped name gets its suggestion.
    known = exchange.targets | {name: target for name, (target, _) in called.items()}
    signatures = {name: operation_of(name, each, _never).signature for name, each in known.items()}
    program, problems = check(source, "", signatures)
    problems = in_order([*problems, *_out_of_place(program)])
    if any(problem.severity == "error" for problem in problems):
        return None, problems
    (flow,) = flows_of(program, ("flow",)).values()
    operations = [target.operation for target, _ in called.values()]
    schema = parameters(**{each.name: schema_of(each.type) for each in flow.parameters})
    return Contract(
        max((each.risk for each in operations), key=RISKS.index, default=RISKS[0]),
        max((e.idempotency for e in operations), key=_FROM_THE_SAFEST.index, default="idempotent"),
        "write" if any(each.direction == "write" for each in operations) else "read",
        schema | {"required": [each.name for each in flow.parameters if not each.optional]},
        {name: callee for name, (_, callee) in called.items()},
    ), problems


def definition_of(target: Target) -> str:
    """Rewording an operation's description changes nothing that a workflow relies on."""
    provider, operation = target.provider, target.operation
    place = provider.id, provider.service(operation.service).base_url
    return digest([*place, replace(operation, description="", expose=True)])


def operation_of(
    name: str, target: Target, perform: Callable[[Call], Awaitable[Json]]
) -> Operation:
    """Grants decide whether it may run, so it never asks, as a critical one would."""
    risk = target.operation.risk
    return Operation(
        name=name,
        description=target.operation.description,
        schema=input_schema(target.provider, target.operation),
        perform=perform,
        returns="object",
        effects=frozenset({"network"}),
        risk="high" if risk == "destructive" else risk,
        idempotency=target.operation.idempotency,
        default="allow",
    )


def _called(
    exchange: Exchange, program: tree.Program
) -> Iterator[tuple[str, tuple[Target, Callee]]]:
    """A name is an id, with `.` for `-` if the author likes, and may end in `__label`."""
    nodes = (node for each in program.declarations for node in tree.walk(each))
    names = {node.name for node in nodes if isinstance(node, tree.Call)}
    for name in sorted(names - {*FUNCTIONS, *flows_of(program, ("op",))}):
        first, _, rest = name.partition("__")
        for id, label in ((name, None), (first, rest)):
            if target := exchange.targets.get(id.replace(".", "-")):
                yield name, (target, Callee(target.operation.id, label, definition_of(target)))
                break


def _out_of_place(program: tree.Program) -> Iterator[Diagnostic]:
    flows = [each for each in program.declarations if each.kind == "flow"]
    if len(flows) != 1:
        yield Diagnostic(
            flows[1].at if flows else tree.Span(1, 1), "a workflow has exactly one flow"
        )
    for declaration in program.declarations:
        if declaration.kind not in ("flow", "op"):
            yield Diagnostic(declaration.at, f"a workflow cannot declare `{declaration.kind}`")
        for node in tree.walk(declaration):
            if isinstance(node, _ASKING | _REMEMBERING):
                why = "has nobody to ask" if isinstance(node, _ASKING) else "remembers no other run"
                word = type(node).__name__.lower()
                yield Diagnostic(node.at, f"a workflow {why}, so it cannot use `{word}`")


def _never(call: Call) -> NoReturn:
    raise AssertionError("checking runs nothing")
