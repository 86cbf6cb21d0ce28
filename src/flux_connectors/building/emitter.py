"""Emits an operation as formatted Flux: one `http.request`, without authentication.

A vendor's text enters the source only as a string literal or a respelt name, so it stays text.
Settings are fields of one object, bound first, which holds their defaults and is never an input.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

from flux.lang.formatting.expressions import key
from flux.lang.formatting.layout import Group, Item, Pieces, lay_out
from flux.values import Json
from flux_connectors.definition import Operation, Provider
from flux_connectors.inputs import Input, inputs_of, symbol_for
from flux_connectors.setting_bindings import VARIABLE, base_of, is_needed, pins_of, split_base

Fields: TypeAlias = dict[str, Pieces]

_TYPES = {"string": "String", "integer": "Number", "number": "Number", "boolean": "Bool"}
_MEDIA = {"json": "application/json", "form": "application/x-www-form-urlencoded"}
_OP_NAME = re.compile(r"[A-Za-z_]\w*(-\w+)*", re.ASCII)


def flux_of(provider: Provider, operation: Operation) -> str:
    inputs = inputs_of(operation)
    parameters: list[Pieces] = [
        [f"{each.name}{'' if each.parameter.required else '?'}: {_type(each.parameter.schema)}"]
        for each in inputs
    ]
    header = ["op ", *_call(name_of(provider, operation), *parameters), " -> Any"]
    lines: list[Pieces] = [
        ["description ", _quoted(description_of(operation))],
        ["risk ", _quoted(operation.risk)],
        ["idempotency ", _quoted(operation.idempotency)],
        ["effects ", *_literal([operation.direction, "network"])],
        ["expose ", *_literal(operation.expose)],
        *_statements(provider, operation, inputs),
    ]
    return "\n".join([lay_out(header, 0), *(lay_out(line, 1) for line in lines), ""])


def name_of(provider: Provider, operation: Operation) -> str:
    """Its id, unless a flow could not call it by that: then the provider's id goes in front."""
    name = operation.id
    if _OP_NAME.fullmatch(name):
        if "-" in name:
            return name
        from flux.host.catalogue import built_in_names

        if name.lower() not in built_in_names():
            return name
    return f"{symbol_for(provider.id)}-{name.replace('-', '_')}"


def description_of(operation: Operation) -> str:
    text = operation.description or f"{operation.method} {operation.path}"
    if envelope := operation.quirks.error_envelope:
        code = f", and its code at {envelope.code_pointer}" if envelope.code_pointer else ""
        text += "" if text.rstrip().endswith((".", "?", "!")) else "."
        text += f" A failure has its message at {envelope.message_pointer} in the body{code}."
    return text


def _statements(provider: Provider, operation: Operation, inputs: list[Input]) -> Iterator[Pieces]:
    pins = pins_of(provider, operation.service, operation.path)
    holder = symbol_for("settings", {each.name for each in inputs})
    settings = {each.name: each for each in pins.values()}

    def read(name: str) -> Pieces:
        is_plain = name == symbol_for(name)
        return [f"{holder}.{name}"] if is_plain else [f"{holder}[", *_literal(name), "]"]

    if settings:
        yield [f"{holder} = ", *_literal({name: each.default for name, each in settings.items()})]
    for name, setting in settings.items():
        if is_needed(setting) and setting.default is None:
            yield ["assert ", *read(name), " != null, ", *_literal(f"fill in the setting {name}")]

    fixed = [
        *sorted(provider.const_headers.items()),
        *sorted(operation.params.const_headers.items()),
    ]
    slots: dict[str, Fields] = {"endpoint": {}, "path": {}, "query": {}, "header": {}}
    for kind, name, value in [
        *(("header", name, _literal(text)) for name, text in fixed),
        *((each.location, each.parameter.on_wire, _value(each)) for each in inputs),
        *((*position, read(setting.name)) for position, setting in pins.items()),
    ]:
        if kind in slots:
            slots[kind][name.lower() if kind == "header" else name] = value
    if body := _body(operation, inputs):
        slots["header"]["content-type"] = _literal(_MEDIA[operation.params.body_encoding])
    arguments = {
        "method": _literal(operation.method),
        "url": _url(base_of(provider, operation.service), operation.path, slots),
        "query": _object(slots["query"]) if slots["query"] else [],
        "headers": _object(slots["header"]) if slots["header"] else [],
        "body": body,
        "fail_on_error": _literal(True if operation.error_at is None else operation.error_at),
    }
    named = ([f"{name}: ", *value] for name, value in arguments.items() if value)
    yield ["return ", *_call("http.request", *named)]


def _value(given: Input) -> Pieces:
    """`http.request` would take an object in a query or a header for a secret's name."""
    is_open = given.location != "path" and re.search("Any|<List", _type(given.parameter.schema))
    return _call("no_objects", [given.name]) if is_open else [given.name]


def _url(base: str, path: str, slots: Mapping[str, Fields]) -> Pieces:
    origin, prefix = split_base(base)
    templates: list[tuple[str, Callable[[str], Pieces]]] = [
        (origin, lambda name: slots["endpoint"][name]),
        (prefix, lambda name: _call("url_segment", slots["endpoint"][name])),
        (path, lambda name: _call("url_segment", slots["path"][name])),
    ]
    parts, text = [], ""
    for template, fill in templates:
        for index, piece in enumerate(VARIABLE.split(template)):
            if index % 2:
                parts += [*_texts(text), fill(piece)]
            text = "" if index % 2 else text + piece
    return _joined([*parts, *_texts(text)])


def _body(operation: Operation, inputs: list[Input]) -> Pieces:
    params = operation.params
    body: Pieces = [each.name for each in inputs if each.location == "whole_body"]
    sent = {p.on_wire: _literal(p.schema["const"]) for p in params.body if "const" in p.schema}
    optional: Fields = {}
    for each in inputs:
        if each.location == "body":
            (sent if each.parameter.required else optional)[each.parameter.on_wire] = [each.name]
    parts = [_object(sent)] if sent else []
    if optional:
        # Alone, `{ item }` would be read as the function's own argument of that name.
        label = ["item: "] if optional.keys() == {"item"} else []
        parts.append(_call("drop_nulls", [*label, *_object(optional)]))
    if parts:
        body = _call("merge_obj", [_group("[]", parts)]) if parts[1:] else parts[0]
    if params.body_encoding == "form":
        return body and _call("parse", body, ['as: "form"'])
    is_nested = any(re.search(r"[.\[]", wire) for wire in sent | optional)
    return _call("nest_fields", body) if is_nested else body


def _type(schema: Json) -> str:
    kind = schema.get("type") if isinstance(schema, dict) else None
    if kind == "array":
        return f"List<{_type(schema.get('items'))}>"
    return _TYPES.get(kind, "Any") if isinstance(kind, str) else "Any"


def _literal(value: Json) -> Pieces:
    match value:
        case str():
            return _joined(_texts(value) or [['""']])
        case list():
            return [_group("[]", map(_literal, value))]
        case dict():
            return _object({name: _literal(value[name]) for name in sorted(value)})
    return [json.dumps(value)]


def _object(fields: Fields) -> Pieces:
    spelt = (
        value if value == [name] and name == symbol_for(name) else [f"{key(name)}: ", *value]
        for name, value in fields.items()
    )
    return [_group("{}", spelt)]


def _call(name: str, *arguments: Pieces) -> Pieces:
    return [name, _group("()", arguments)]


def _group(brackets: str, items: Iterable[Pieces]) -> Group:
    return Group(brackets, [Item(each, [], None) for each in items], None, [])


def _texts(text: str) -> list[Pieces]:
    """No escape keeps `{name}` from being filled in, so a literal ends at each opening brace."""
    return [[_quoted(piece)] for piece in re.split(r"(?<=\{)", text) if piece]


def _joined(parts: list[Pieces]) -> Pieces:
    return _call("concat", *parts) if parts[1:] else parts[0]


def _quoted(text: str) -> str:
    """What a reader could not see is escaped."""
    quoted = json.dumps(text, ensure_ascii=False)
    if quoted.isprintable():
        return quoted
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in quoted)
