"""Tools as a wire accepts them. A tool's or a parameter's name maps to a legal one and back."""

from collections.abc import Callable

import msgspec

from flux.models.base import ModelRequest, ToolDef
from flux.models.codecs.portable_schemas import Portable, Unportable, portable, unique
from flux.regexes import lazy_regex
from flux.schemas.walking import from_aliases, to_aliases
from flux.values import Json, Object, to_json

_ILLEGAL = lazy_regex(r"[^A-Za-z0-9_-]")
_MAX_NAME = 64
_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items"),
    *("enum", "const", "anyOf", "title", "description"),
}


def legal(word: str, limit: int = _MAX_NAME) -> str:
    return _ILLEGAL.sub("_", word)[:limit] or "_"


class WireTools:
    """The tools of one request: those that it offers, and those that its history calls."""

    def __init__(self, request: ModelRequest) -> None:
        self._wire: dict[str, str] = {}
        self._own: dict[str, str] = {}
        self._aliased: dict[str, Portable] = {}
        self.offered: list[ToolDef] = []
        """With their wire names and schemas. `strict` says that it is both wanted and possible."""
        self.left_out: dict[str, str] = {}
        """Why each tool that is not offered has no schema that a server would accept."""
        # Names are given in order, so neither a new tool nor a growing history renames a tool.
        for tool in request.tools or ():
            self._offer(tool)
        for message in request.messages:
            for call in message.tool_calls or ():
                # A call made before its tool was on offer is on record under the wire's name.
                if call.name not in self._own:
                    self._name(call.name)

    @property
    def warnings(self) -> list[str]:
        return [
            f"the tool {name} was left out, as its schema cannot be sent to a model: {why}"
            for name, why in self.left_out.items()
        ]

    def to_wire(self, name: str) -> str:
        return self._wire.get(name, name)

    def from_wire(self, name: str) -> str:
        return self._own.get(name, name)

    def arguments_to_wire(self, name: str, arguments: str) -> str:
        return self._renamed(name, arguments, to_aliases)

    def arguments_from_wire(self, name: str, arguments: str) -> str:
        return self._renamed(name, arguments, from_aliases)

    def _name(self, name: str) -> str:
        if name not in self._wire:
            wire = self._wire[name] = unique(legal(name), self._own)
            self._own[wire] = name
        return self._wire[name]

    def _offer(self, tool: ToolDef) -> None:
        name = self._name(tool.name)
        try:
            found = portable(tool.parameters, rename=True)
        except Unportable as problem:
            self.left_out[tool.name] = str(problem)
            return
        if found.aliases:
            self._aliased[tool.name] = found
        strict = tool.strict and _allows_strict(found.schema)
        self.offered.append(ToolDef(name, tool.description, found.schema, strict))

    def _renamed(self, name: str, arguments: str, rename: Callable[..., Json]) -> str:
        if not (found := self._aliased.get(name)):
            return arguments
        try:
            return to_json(rename(msgspec.json.decode(arguments), found.schema, found.aliases))
        except (ValueError, RecursionError):
            return arguments  # The dispatcher tells the model what is wrong with them.


def declaration(tool: ToolDef, schema_key: str = "parameters") -> Object:
    """A tool as Anthropic's and OpenAI's wires declare it. They name its schema differently."""
    return {"name": tool.name, "description": tool.description, schema_key: tool.parameters}


def chosen_tool(choice: str | Object) -> str | None:
    """The one tool that a `tool_choice` forces, in either vendor's spelling or as a bare name."""
    if isinstance(choice, str):
        return None if choice in ("auto", "none", "required", "any") else choice
    name: str | None = choice.get("function", choice).get("name")
    return name


def is_forced(choice: str | Object) -> bool:
    """Whether a `tool_choice` requires a call."""
    kind = choice if isinstance(choice, str) else choice.get("type")
    return kind in ("required", "any") or bool(chosen_tool(choice))


def _allows_strict(schema: Json) -> bool:
    """Whether both vendors can enforce a schema: closed, nothing optional, bounded or recursive."""
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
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
    return bool(types or parts) and all(map(_allows_strict, parts))
