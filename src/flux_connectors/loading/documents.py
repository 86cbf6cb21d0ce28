"""Readers of TOML, JSON and YAML as plain JSON values, with limits on size and depth."""

import math
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from flux.exceptions import InvalidValue
from flux.values import Json, Object, is_too_deep, parse_toml

DEFINITION_MIB = 4
OPENAPI_MIB = 32
_DEEPEST = 100
_MOST_VALUES = 5_000_000
_TOO_DEEP = f"it is nested more than {_DEEPEST} deep"
_YAML_SCALAR = re.compile(r"null|true|false|-?(0|[1-9]\d{0,18})(\.\d+)?(e[-+]?\d\d?)?", re.I | re.A)


def bytes_of(path: Path, mebibytes: int) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InvalidValue("it is not a file")
        if path.stat().st_size > mebibytes << 20:
            raise InvalidValue(f"it is larger than the limit of {mebibytes} MiB")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise InvalidValue(f"it cannot be read: {getattr(error, 'strerror', error)}") from None


def text_of(data: bytes) -> str:
    """The same text, and so the same hash, whichever system saved the file."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidValue(f"line {line} is not UTF-8; save the file as UTF-8") from None


def from_toml(text: str) -> Object:
    """A date or a time becomes its text."""
    document: Object = _parsed("TOML", lambda: msgspec.to_builtins(parse_toml(text, _finite)))
    return document


def from_json(text: str) -> Json:
    return _parsed("JSON", lambda: msgspec.json.decode(text))


def _parsed(language: str, parse: Callable[[], Json]) -> Json:
    try:
        if not is_too_deep(document := parse(), _DEEPEST):
            return document
    except ValueError as error:
        raise InvalidValue(f"not valid {language}: {error}") from None
    except RecursionError:
        pass
    raise InvalidValue(_TOO_DEEP)


def from_yaml(text: str) -> Json:
    """With JSON's scalars, as OpenAPI asks: `no`, a date and every key stay text.

    PyYAML's own loaders change those, and bound neither nesting nor what aliases multiply to.
    """
    import yaml

    anchors: dict[str | None, tuple[Json, int]] = {}
    items: list[Json] = []
    enclosing: list[tuple[list[Json], yaml.CollectionStartEvent, int]] = []
    values = 0
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            values += 1
            match event:
                case yaml.ScalarEvent():
                    items.append(_scalar(event.value) if event.implicit[0] else event.value)
                    anchors[event.anchor] = items[-1], 1
                case yaml.CollectionStartEvent():
                    enclosing.append((items, event, values))
                    items = []
                case yaml.CollectionEndEvent():
                    value = _mapping(items) if isinstance(event, yaml.MappingEndEvent) else items
                    items, start, before = enclosing.pop()
                    items.append(value)
                    anchors[start.anchor] = value, values - before
                case yaml.AliasEvent():
                    if event.anchor not in anchors:
                        raise yaml.YAMLError(f"*{event.anchor} refers to no finished anchor")
                    value, size = anchors[event.anchor]
                    items.append(value)
                    values += size
            if len(enclosing) > _DEEPEST:
                raise InvalidValue(_TOO_DEEP)
            if values > _MOST_VALUES:
                raise InvalidValue(f"it expands to more than {_MOST_VALUES:,} values")
    except yaml.YAMLError as error:
        raise InvalidValue(f"not valid YAML: {' '.join(str(error).split())}") from None
    return items[0] if items else None


def _scalar(text: str) -> Json:
    if _YAML_SCALAR.fullmatch(text):
        return msgspec.json.decode(text.lower())
    return None if text in ("", "~") else text


def _mapping(items: list[Json]) -> Object:
    keys = (
        key if isinstance(key, str) else msgspec.json.encode(key).decode() for key in items[::2]
    )
    own = dict(zip(keys, items[1::2], strict=True))
    merged = own.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        own = other | own if isinstance(other, dict) else own
    return own


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number
