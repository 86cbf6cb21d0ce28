"""Tools as a wire accepts them: each name maps to one legal name and back."""

import re
from collections.abc import Container

from flux.models.base import ModelRequest
from flux.values import Json, Object

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_MAX_NAME = 64
_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items"),
    *("enum", "const", "anyOf", "$ref", "$defs", "title", "description"),
}


def legal(word: str, limit: int) -> str:
    return _ILLEGAL.sub("_", word)[:limit] or "_"


def unique(word: str, taken: Container[str], limit: int = _MAX_NAME) -> str:
    candidate, number = word, 1
    while candidate in taken:
        number += 1
        suffix = f"_{number}"
        candidate = word[: limit - len(suffix)] + suffix
    return candidate


class ToolNames:
    """The names of one request: those that it offers, and those that its history calls."""

    def __init__(self, request: ModelRequest) -> None:
        self._wire: dict[str, str] = {}
        self._own: dict[str, str] = {}
        offered = [tool.name for tool in request.tools or ()]
        called = [call.name for message in request.messages for call in message.tool_calls or ()]
        # Offered names choose first, so a growing history renames no tool. Legal ones keep theirs.
        for name in sorted(offered, key=lambda name: name != legal(name, _MAX_NAME)) + called:
            if name not in self._wire:
                wire = self._wire[name] = unique(legal(name, _MAX_NAME), self._own)
                self._own[wire] = name

    def to_wire(self, name: str) -> str:
        return self._wire.get(name, name)

    def from_wire(self, name: str) -> str:
        return self._own.get(name, name)


def chosen_tool(choice: str | Object) -> str | None:
    """The one tool that a `tool_choice` forces, in either vendor's spelling or as a bare name."""
    if isinstance(choice, str):
        return None if choice in ("auto", "none", "required", "any") else choice
    name: str | None = choice.get("function", choice).get("name")
    return name


def object_schema(parameters: Object) -> Object:
    """The wires refuse the bare `{}` of a tool that takes nothing."""
    return {"type": "object", "properties": {}} | parameters


def allows_strict(schema: Object) -> bool:
    """Whether both vendors can enforce a schema: closed, nothing optional, bounded or recursive."""
    definitions = {f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}
    return schema.get("type") == "object" and _is_strict(schema, definitions)


def _is_strict(schema: Json, definitions: Object) -> bool:
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if reference := schema.get("$ref"):
        others = {name: part for name, part in definitions.items() if name != reference}
        return len(schema) == 1 and _is_strict(definitions.get(reference), others)
    declared = schema.get("type", [])
    types = [declared] if isinstance(declared, str) else declared
    parts = list(schema.get("anyOf", ()))
    if "array" in types:
        parts.append(schema.get("items"))
    if "object" in types:
        properties = schema.get("properties", {})
        closed = schema.get("additionalProperties") is False
        if not closed or set(schema.get("required", ())) != set(properties):
            return False
        parts += properties.values()
    return bool(types or parts) and all(_is_strict(part, definitions) for part in parts)
