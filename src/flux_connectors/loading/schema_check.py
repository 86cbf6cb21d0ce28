"""Schema validation of a definition. A bad value gets a placeholder, so the rest can be checked."""

from collections.abc import Sequence
from functools import cache
from typing import TypeAlias

import msgspec
from jsonschema_rs import ValidationError, Validator, validator_for

from flux.values import Json, Object, excerpt, to_text
from flux_connectors.loading.file_schema import POSITIONS, Corrections, DefinitionFile
from flux_connectors.loading.problems import Report, entry_key

KeyPath: TypeAlias = Sequence[str | int]

_KINDS = {
    "string": "text",
    "integer": "a whole number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a table",
}
_BLANKS = {"string": str, "integer": int, "boolean": bool, "array": list, "object": dict}
_AS_TEXT = {"default", "example", "value", "wire_value", "api_version", "upstream_version"}
_TABLES_OF_TEXT = {"const_headers", "headers", "query"}
_NAMING_KEYS = ("select", "id", "name")
_RETURNS_A_CREDENTIAL = {"credential_response", "produces_credential"}


def converted(document: Object, report: Report) -> DefinitionFile:
    """Reports each schema error, and repairs `document` in place."""
    _list_corrections(document)
    for error in list(_validator().iter_errors(document)):
        _repair(document, error, report)
    # To a schema, 2.0 is an integer.
    return msgspec.convert(document, DefinitionFile, strict=False)


def _list_corrections(document: Object) -> None:
    """A patch may key its parameters by name, as in `params.limit` or `params.query.limit`."""

    def listed(table: Json) -> Json:
        named = isinstance(table, dict) and all(isinstance(it, dict) for it in table.values())
        return [{"name": name} | it for name, it in table.items()] if named else table

    match document:
        case {"patch": {"operations": list(overrides)}}:
            for override in overrides:
                match override:
                    case {"params": dict(params)} if params.keys() & Corrections.__struct_fields__:
                        params |= {key: listed(params[key]) for key in params if key in POSITIONS}
                    case {"params": params}:
                        override["params"] = listed(params)


@cache
def _schema() -> Object:
    schema: Object = msgspec.json.decode(msgspec.json.encode(msgspec.json.schema(DefinitionFile)))
    return schema


@cache
def _validator() -> Validator:
    return validator_for(_schema())


def _repair(document: Object, error: ValidationError, report: Report) -> None:
    path, detail = error.instance_path, error.kind.as_dict()
    try:
        value, node = _at(document, path), _at(_schema(), error.schema_path[:-1])
    except KeyError:  # It lay under an unknown key, which is gone.
        return
    match error.kind.name:
        case "additionalProperties":
            for name in detail["unexpected"]:
                del value[name]
                message = f"unknown key{report.hint(name, node['properties'])}"
                if name in _RETURNS_A_CREDENTIAL:
                    message = "an operation that returns a credential cannot be compiled"
                report.problem(_key(document, [*path, name]), message)
        case "propertyNames":
            known = node["enum"]
            for name in [name for name in value if name not in known]:
                del value[name]
                report.problem(_key(document, [*path, name]), f"unknown key{_among(known)}")
        case "required":
            name = detail["property"]
            wanted = node["properties"][name]
            message = f"it is required{_among(wanted.get('enum', ()))}"
            _replace(document, [*path, name], wanted, message, report)
        case "anyOf" if (branch := _branch(node, value)) is not None:
            for inner in detail["context"][branch]:
                _repair(document, inner, report)
        case _ if (coerced := _coerced(path, value, node)) is not None:
            _put(document, path, coerced)
        case _:
            hint = report.hint(value, node.get("enum", ())) if isinstance(value, str) else ""
            message = f"it must be {_described(node)}, not {excerpt(value, 40)}{hint}"
            _replace(document, path, node, message, report)


def _branch(union: Object, value: Json) -> int | None:
    """The member of a union that a table or a list was coerced as. There is one at most."""
    kinds = [_BLANKS.get(_followed(each).get("type", "")) for each in union["anyOf"]]
    return kinds.index(type(value)) if type(value) in {dict, list} & set(kinds) else None


def _coerced(path: KeyPath, value: Json, node: Object) -> Json:
    """A value in the form that we keep, when it was written in another that is as clear."""
    *_, table, name = "", *path
    textual = name in _AS_TEXT or table in _TABLES_OF_TEXT
    if textual and isinstance(value, int | float) and _KINDS["string"] in _described(node):
        return to_text(value)
    if isinstance(value, str) and name == "also_binds":
        return [value]
    if isinstance(value, str) and table == "methods" and value.upper() in node["enum"]:
        return value.upper()
    return None


def _replace(document: Object, path: KeyPath, node: Object, message: str, report: Report) -> None:
    _put(document, path, _placeholder(node))
    key = _key(document, path)
    report.problem(key, message)
    report.unread.add(key)


def _placeholder(node: Object) -> Json:
    match _followed(node):
        case {"default": value} | {"enum": [value, *_]}:
            return value
        case {"anyOf": [first, *_]}:
            return _placeholder(first)
        case {"properties": properties, "required": required}:
            return {name: _placeholder(properties[name]) for name in required}
        case other:
            return _BLANKS[other["type"]]()


def _described(node: Object) -> str:
    match _followed(node):
        case {"anyOf": members}:
            return " or ".join(filter(None, map(_described, members)))
        case {"enum": words}:
            return f"one of {', '.join(words)}"
        case other:
            return _KINDS.get(other["type"], "")


def _among(words: Sequence[str]) -> str:
    return f": one of {', '.join(words)}" if words else ""


def _followed(node: Object) -> Object:
    return _at(_schema(), node["$ref"].split("/")[1:]) if "$ref" in node else node


def _at(value: Json, path: KeyPath) -> Json:
    """The validator gives a key of digits as a number."""
    for step in path:
        value = value[str(step) if isinstance(value, dict) else step]
    return value


def _put(document: Object, path: KeyPath, value: Json) -> None:
    parent = _at(document, path[:-1])
    parent[str(path[-1]) if isinstance(parent, dict) else path[-1]] = value


def _key(document: Object, path: KeyPath) -> str:
    key = ""
    value: Json = document
    for step in path:
        if isinstance(value, dict):
            key, value = f"{key}.{step}" if key else str(step), value.get(str(step))
            continue
        value = value[step]
        named = isinstance(value, dict) and ("." not in key or key == "patch.operations")
        names = (value.get(each) for each in _NAMING_KEYS if named)
        key = entry_key(key, next((name for name in names if isinstance(name, str)), ""), int(step))
    return key
