"""Descriptions of what a program can call, for an editor to show."""

from collections.abc import Mapping

from flux.lang.analysis.callees import Callees
from flux.lang.entries import settings_of
from flux.lang.functions import FUNCTIONS
from flux.lang.semantics import describe_types
from flux.lang.signature import Signature, Slot
from flux.lang.tree import Program


class Callables(Callees):
    def __init__(
        self, program: Program, signatures: Mapping[str, Signature], described: Mapping[str, str]
    ) -> None:
        super().__init__(program, signatures)
        self._described = described

    def heading(self, name: str) -> str:
        signature = self.signatures[name]
        slots = [*map(spell_slot, signature.slots), *["…"] * signature.open]
        return f"{name}({', '.join(slots)}) -> {_spell(signature.returns)}"

    def description(self, name: str) -> str:
        if name in self.composites:
            return str(settings_of(self.composites[name]).get("description", ""))
        return FUNCTIONS[name].description if name in FUNCTIONS else self._described.get(name, "")

    def effects_note(self, name: str) -> str:
        if name in FUNCTIONS:
            return "A pure function."
        if name in self.composites:
            return "An op of this file. Each call in its body is judged on its own."
        signature = self.signatures[name]
        return f"Effects: {', '.join(sorted(signature.effects)) or 'none'}. Risk: {signature.risk}."


def spell_slot(slot: Slot) -> str:
    return f"{slot.name}{'' if slot.required else '?'}: {_spell(slot.types)}"


def _spell(types: frozenset[str]) -> str:
    if not types:
        return "Any"
    words = describe_types(types).split(" or ")
    return " | ".join(word.removeprefix("an ").removeprefix("a ") for word in words)
