"""The OpenAPI reader. It reads nothing outside the file, and infers no risk."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar, get_args
from urllib.parse import unquote

import msgspec
from msgspec import Struct, field

from flux.exceptions import InvalidValue
from flux.values import Json, Object, hash_bytes
from flux_connectors.definition import Method, Parameter, Parameters
from flux_connectors.loading.documents import from_json, from_yaml, text_of
from flux_connectors.setting_bindings import VARIABLE

T = TypeVar("T")

_METHODS = {method.lower(): method for method in get_args(Method)}
_DEPTHS = (12, 8, 5, 3, 2, 1)
_MOST_NODES = 1000
_ONE_SCHEMA = {"items", "additionalProperties", "propertyNames", "contains"}
_MANY_SCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NAMED_SCHEMAS = {"properties", "patternProperties"}
_PLAIN_KEYWORDS = {
    *("type", "enum", "const", "format", "pattern", "title", "description", "default", "readOnly"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
_IGNORED_HEADERS = {"accept", "content-type", "authorization"}  # As OpenAPI says that they are.
_JSON = re.compile(r"(application/(.+\+)?json|\*/\*)\s*(;.*)?", re.I)
_FORM = re.compile(r"application/x-www-form-urlencoded\s*(;.*)?", re.I)


class Endpoint(Struct, frozen=True):
    """One operation of the file, unread until it is selected."""

    id: str | None
    """Its `operationId`."""
    method: Method
    path: str
    node: Object
    shared_parameters: Json


class _Parameter(Struct):
    name: str
    position: str = field(name="in")
    description: str | None = None
    required: bool = False
    schema: Json = None


class _Content(Struct):
    required: bool = False
    content: dict[str, Object | None] = {}


class _Operation(Struct):
    summary: str | None = None
    description: str | None = None
    parameters: list[Json] | None = None
    body: Json = field(default=None, name="requestBody")
    responses: Object | None = None


class ParsedOperation(Struct, frozen=True):
    description: str
    params: Parameters
    response_schema: Object | None
    obstacle: str | None
    """What the request needs and a connector cannot send."""


def has_hash(data: bytes, sha256: str) -> bool:
    """A checkout that added a BOM or CRLF has not changed the document."""
    wanted = sha256.lower().removeprefix("sha256:")
    return wanted == hash_bytes(data) or wanted == hash_bytes(text_of(data).encode())


class Document:
    def __init__(self, path: Path, data: bytes) -> None:
        parse = from_json if path.suffix.lower() == ".json" else from_yaml
        self._root = parse(text_of(data))
        self._expanded: dict[tuple[int, int], tuple[Object, int]] = {}
        version = self._root.get("openapi") if isinstance(self._root, dict) else None
        if not re.match(r"3\.[01]\b", str(version)):
            raise InvalidValue("it is not OpenAPI 3.0 or 3.1, going by its `openapi` key")
        self.endpoints = list(self._endpoints())

    def _endpoints(self) -> Iterator[Endpoint]:
        for path, item in self._read(self._root.get("paths") or {}, dict, "paths").items():
            item = self._read(item or {}, dict, path) if path.startswith("/") else {}
            for verb in filter(_METHODS.__contains__, item):
                node = self._read(item[verb], dict, f"{verb} {path}")
                name = str(node.get("operationId") or "") or None
                yield Endpoint(name, _METHODS[verb], path, node, item.get("parameters"))

    def describe(self, endpoint: Endpoint) -> ParsedOperation:
        operation = self._read(endpoint.node, _Operation, "the operation")
        shared = self._read(endpoint.shared_parameters or [], list, "parameters")
        listed = (
            self._read(p, _Parameter, "a parameter") for p in shared + (operation.parameters or [])
        )
        found: dict[str, list[Parameter]] = {"path": [], "query": [], "header": []}
        obstacle = None
        for each in {(p.position, p.name): p for p in listed}.values():
            if each.position not in found:
                obstacle = (
                    f"it needs the {each.position} {each.name!r}" if each.required else obstacle
                )
            elif each.position != "header" or each.name.lower() not in _IGNORED_HEADERS:
                parameter = Parameter(
                    name=each.name,
                    schema=self._schema(each.schema),
                    description=(each.description or "").strip(),
                    required=each.required or each.position == "path",
                )
                found[each.position].append(parameter)
        declared = {each.name: each for each in found["path"]}
        path = (
            declared.get(name) or Parameter(name=name, schema={"type": "string"}, required=True)
            for name in dict.fromkeys(VARIABLE.findall(endpoint.path))
        )
        body = self._read(operation.body or {}, _Content, "requestBody")
        json, form = self._carried(body, _JSON), self._carried(body, _FORM)
        schema = form if json is None else json
        if body.content and schema is None:
            obstacle = f"its body is {', '.join(body.content)}, neither JSON nor a form"
        fields = _fields(schema or {})
        params = Parameters(
            path=tuple(path),
            query=tuple(found["query"]),
            header=tuple(found["header"]),
            body=fields,
            body_schema=None if fields else schema,
            body_encoding="form" if json is None and form is not None else "json",
        )
        responses = operation.responses or {}
        success = responses.get(min((code for code in responses if code[:1] == "2"), default=""))
        response = self._carried(self._read(success or {}, _Content, "a response"), _JSON)
        description = (operation.summary or operation.description or "").strip()
        return ParsedOperation(description, params, response or None, obstacle)

    def _carried(self, body: _Content, kind: re.Pattern[str]) -> Object | None:
        media = (each or {} for name, each in body.content.items() if kind.fullmatch(name))
        return next((self._schema(each.get("schema")) for each in media), None)

    def _read(self, node: Json, kind: type[T], what: str) -> T:
        try:
            return msgspec.convert(self._followed(node), kind, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidValue(f"{what} is malformed: {error}") from None

    def _followed(self, node: Json) -> Json:
        seen = set()
        while isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
            if not reference.startswith("#/"):
                raise InvalidValue(f"$ref {reference!r} is not within the file; bundle it first")
            if reference in seen:
                raise InvalidValue(f"$ref {reference!r} leads only to itself")
            seen.add(reference)
            node = self._root
            try:
                for step in unquote(reference).split("/")[1:]:
                    name = step.replace("~1", "/").replace("~0", "~")
                    node = node[int(name) if isinstance(node, list) else name]
            except (LookupError, TypeError, ValueError):
                raise InvalidValue(f"$ref {reference!r} leads nowhere") from None
        return node

    def _schema(self, node: Json) -> Object:
        """As deep as fits. What is cut off allows any value, and the vendor still checks it."""
        for depth in _DEPTHS:
            schema, size = self._expand(node, depth, ())
            if size <= _MOST_NODES:
                break
        return schema

    def _expand(self, given: Json, depth: int, within: tuple[int, ...]) -> tuple[Object, int]:
        """A schema with no `$ref`, and how many schemas it is made of."""
        node = self._followed(given)
        if not isinstance(node, dict):
            return {}, 1
        if depth < 0 or id(node) in within:
            return (
                {"type": node["type"]} if "type" in node and not node.get("nullable") else {}
            ), 1
        if (id(node), depth) not in self._expanded:
            self._expanded[id(node), depth] = self._translate(node, depth, (*within, id(node)))
        schema, size = self._expanded[id(node), depth]
        return (schema if given is node else schema | _plain(given)), size

    def _translate(self, node: Object, depth: int, within: tuple[int, ...]) -> tuple[Object, int]:
        schema, size = _plain(node), 1

        def inner(child: Json) -> Json:
            nonlocal size
            expanded, more = self._expand(child, depth - 1, within)
            size += more
            return child if isinstance(child, bool) else expanded

        for key, value in node.items():
            if key in _ONE_SCHEMA:
                schema[key] = inner(value)
            elif key in _NAMED_SCHEMAS and isinstance(value, dict):
                schema[key] = {name: inner(child) for name, child in value.items()}
            elif key in _MANY_SCHEMAS and isinstance(value, list):
                # Cut short, the members of a `oneOf` overlap, and it would refuse every value.
                schema["anyOf" if key == "oneOf" else key] = list(map(inner, value))
        if isinstance(required := node.get("required"), list):
            given = schema.get("properties", {})
            schema["required"] = [name for name in map(str, required) if _sent(given.get(name))]
        return schema, size


def _plain(node: Object) -> Object:
    """The keywords that hold no schema, with 3.0's spellings made JSON Schema's."""
    schema = {key: value for key, value in node.items() if key in _PLAIN_KEYWORDS}
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if node.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    return schema


def _sent(schema: Json) -> bool:
    return not (isinstance(schema, dict) and schema.get("readOnly"))


def _fields(schema: Object) -> tuple[Parameter, ...]:
    """A body's properties as inputs. There are none if they would not say all that it does."""
    properties: dict[str, Object] = {}
    required: set[str] = set()
    parts = [schema]
    for part in parts:
        if not isinstance(part, dict) or "anyOf" in part:
            return ()
        parts += part.get("allOf", ())
        required.update(part.get("required", ()))
        for name, each in part.get("properties", {}).items():
            properties[name] = properties.get(name, {}) | (each if isinstance(each, dict) else {})
    if required - properties.keys() or not all(re.fullmatch(r"[^.\[\]]+", p) for p in properties):
        return ()
    return tuple(
        Parameter(
            name=name,
            schema=each if name in required else _optional(each),
            description=str(each.get("description") or "").strip(),
            required=name in required,
        )
        for name, each in properties.items()
        if _sent(each)
    )


def _optional(schema: Object) -> Object:
    """A `const` would have the field sent every time."""
    rest = {key: value for key, value in schema.items() if key != "const"}
    return rest | {"enum": [schema["const"]]} if "const" in schema else schema
