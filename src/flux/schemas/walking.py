"""Walks a JSON value beside its schema, to change only the keys that the schema declares."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias
from urllib.parse import unquote

from flux.values import Json, Object, is_too_deep

_KeyRule: TypeAlias = Callable[[str, Json, list[Object]], tuple[str | None, str]]
"""From a key, its value and its object's schemas: the new key or None, and its name in those."""


def resolve(reference: str, root: Object) -> Json:
    """The part of `root` that a local `$ref` points to. Raises `LookupError` if there is none."""
    if reference != "#" and not reference.startswith("#/"):
        for part in _objects_in(root):
            if reference in (part.get("$id"), f"#{part.get('$anchor')}"):
                return part
        raise LookupError(reference)
    found: Json = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(found, list) and step.isdecimal():
            found = found[int(step)]
        elif isinstance(found, dict):
            found = found[step.replace("~1", "/").replace("~0", "~")]
        else:
            raise LookupError(reference)
    return found


def to_aliases(value: Json, schema: Object, aliases: Mapping[str, str]) -> Json:
    """The value with its properties under their aliases. `schema` declares the aliases."""

    def rule(key: str, _: Json, schemas: list[Object]) -> tuple[str, str]:
        name = aliases[key] if key in aliases and _declared(aliases[key], schemas) else key
        return name, name

    return _walk(value, [schema], schema, rule)


def from_aliases(value: Json, schema: Object, aliases: Mapping[str, str]) -> Json:
    """The inverse of `to_aliases`."""
    names = {alias: name for name, alias in aliases.items()}

    def rule(key: str, _: Json, schemas: list[Object]) -> tuple[str, str]:
        return names[key] if key in names and _declared(key, schemas) else key, key

    return _walk(value, [schema], schema, rule)


def without_null_optionals(value: Json, schema: Object) -> Json:
    """The value without each null that stands for an optional property that is left out.

    An enforced schema may require every property, and null is then the only way to omit one.
    """

    def rule(key: str, part: Json, schemas: list[Object]) -> tuple[str | None, str]:
        if part is not None or any(map(takes_null, _declared(key, schemas))):
            return key, key
        owners = [each for each in schemas if key in each.get("properties", ())]
        is_optional = any(key not in each.get("required", ()) for each in owners)
        return None if is_optional else key, key

    def takes_null(declared: Json) -> bool:
        branches = _branches([declared], schema)
        return not branches or any(map(allows_null, branches))

    return value if is_too_deep(value) else _walk(value, [schema], schema, rule)


def allows_null(schema: Object) -> bool:
    """Whether the schema's own keywords admit null. Alternatives and references do not count."""
    if "enum" in schema or "const" in schema:
        return None in schema.get("enum", [schema.get("const")])
    if "type" in schema:
        return "null" in schema["type"]
    return schema.keys().isdisjoint(("anyOf", "oneOf", "allOf", "$ref"))


def _walk(value: Json, schemas: list[Json], root: Object, rule: _KeyRule) -> Json:
    if not isinstance(value, dict | list) or not (branches := _branches(schemas, root)):
        return value
    if isinstance(value, list):
        return [_walk(item, _items(at, branches), root, rule) for at, item in enumerate(value)]
    others = [branch.get("additionalProperties") for branch in branches]
    walked = {}
    for key, part in value.items():
        new_key, name = rule(key, part, branches)
        if new_key is not None:
            walked[new_key] = _walk(part, _declared(name, branches) or others, root, rule)
    return walked


def _declared(name: str, schemas: list[Object]) -> list[Json]:
    return [each["properties"][name] for each in schemas if name in each.get("properties", ())]


def _items(index: int, schemas: list[Object]) -> list[Json]:
    return [(each.get("prefixItems", [])[index:] or [each.get("items")])[0] for each in schemas]


def _branches(schemas: list[Json], root: Object) -> list[Object]:
    """The schemas, with all that they combine or refer to."""
    found: dict[int, Object] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
            if "$ref" in schema:
                try:
                    waiting.append(resolve(schema["$ref"], root))
                except LookupError:
                    continue  # Validation reports it.
    return list(found.values())


def _objects_in(value: Json) -> Iterator[Object]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _objects_in(part)
