"""The vocabulary of effects, risks and idempotency, with every accepted spelling."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

Risk: TypeAlias = Literal["low", "medium", "high", "critical"]
Idempotency: TypeAlias = Literal["idempotent", "non_idempotent", "conditional"]
Effect: TypeAlias = Literal[
    "read",
    "model",
    "network",
    "process",
    "write_file",
    "write_db",
    "send_external",
    "delete",
    "money",
    "human_visible",
]

RISKS: dict[str, Risk] = {risk: risk for risk in get_args(Risk)} | {"destructive": "critical"}
"""From the least to the greatest."""

EFFECTS: dict[str, frozenset[Effect]] = {
    **{effect: frozenset({effect}) for effect in get_args(Effect)},
    "pure": frozenset(),
    "write": frozenset({"write_file"}),
    "local_system": frozenset({"process"}),
}

HARMLESS: frozenset[Effect] = frozenset({"read", "model"})
"""The effects that change nothing."""


def effects_of(tags: Iterable[str]) -> frozenset[Effect]:
    return frozenset(effect for tag in tags for effect in EFFECTS[tag.lower()])


def composite_risk(declared: object, inner: Iterable[str]) -> Risk:
    """No less than its body's. An inner call that is critical asks for itself: once is enough."""
    capped: list[Risk] = ["high" if risk == "critical" else RISKS[risk] for risk in inner]
    return max([RISKS.get(str(declared).lower(), "low"), *capped], key=list(RISKS).index)
