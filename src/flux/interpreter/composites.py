"""A program's own `op`s, as operations. Each is a container: its inner calls are authorized."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias, cast

from msgspec.structs import replace

from flux.envelope.operation import Call, Operation
from flux.lang import tree
from flux.lang.effects import Idempotency, composite_risk, effects_of
from flux.lang.entries import flows_of, settings_of
from flux.lang.semantics import json_types, schema_of
from flux.values import Json, Object

GROUP = "flows"

Runner: TypeAlias = Callable[[tree.Flow, Call], Awaitable[Json]]


def add_composites(program: tree.Program, operations: dict[str, Operation], runner: Runner) -> None:
    flows = flows_of(program, ("op",))

    def define(name: str) -> Operation:
        if flow := flows.pop(name, None):
            names = (node.name for node in tree.walk(flow) if isinstance(node, tree.Call))
            called = [define(inner) for inner in names if inner in flows or inner in operations]
            # The ask and deny rules of an operation that it shadows apply to it too.
            alias_of = operations[name].alias_of if name in operations else None
            operations[name] = replace(composite(flow, called, runner), alias_of=alias_of)
        return operations[name]

    for name in list(flows):
        define(name)


def composite(flow: tree.Flow, called: list[Operation], runner: Runner) -> Operation:
    """An `op` as an operation. Whatever it declares, it has its body's effects and risk."""
    settings = settings_of(flow)
    effects = effects_of(settings.get("effects", ())).union(*(op.effects for op in called))
    idempotency = cast(Idempotency, settings.get("idempotency", "idempotent").lower())
    if any(op.idempotency not in ("idempotent", idempotency) for op in called):
        idempotency = "non_idempotent"
    bounded = replace(flow, body=_limited(flow, settings.get("limits", {})))
    return Operation(
        name=flow.name,
        description=settings.get("description", ""),
        schema=parameters_of(flow),
        returns=next(iter(json_types(flow.returns)), None),
        group=GROUP if settings.get("expose") else None,
        effects=effects,
        risk=composite_risk(settings.get("risk"), (op.risk for op in called)),
        idempotency=idempotency,
        container=True,
        perform=lambda call: runner(bounded, call),
    )


def parameters_of(flow: tree.Flow) -> Object:
    """The JSON Schema of its inputs."""
    return {
        "type": "object",
        "properties": {p.name: schema_of(p.type) for p in flow.parameters},
        "required": [p.name for p in flow.parameters if not p.optional],
        "additionalProperties": False,
    }


def _limited(flow: tree.Flow, limits: Mapping[str, Json]) -> tree.Block:
    body = flow.body
    if "dispatches" in limits:
        body = (tree.Budget(limits["dispatches"], body, at=flow.at),)
    if "timeout_ms" in limits:
        body = (tree.Timeout(limits["timeout_ms"], body, at=flow.at),)
    return body
