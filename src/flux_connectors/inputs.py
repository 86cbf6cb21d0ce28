"""An operation's inputs and their JSON Schema. An input has the same name in the emitted Flux."""

import re
from collections.abc import Container, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from flux.lang.grammar.literals import CONSTANTS
from flux.values import Object, to_json
from flux_connectors.definition import Operation, Parameter, Provider

Location: TypeAlias = Literal["path", "query", "header", "body", "whole_body"]


class Input(Struct, frozen=True):
    name: str
    location: Location
    parameter: Parameter


def inputs_of(operation: Operation) -> list[Input]:
    """In declared order. A body field with a `const` is none, and a path value is required."""
    params = operation.params
    located: list[tuple[Location, Parameter]] = []
    located += [("path", replace(each, required=True)) for each in params.path]
    located += [("query", each) for each in params.query]
    located += [("header", each) for each in params.header]
    located += [("body", each) for each in params.body if "const" not in each.schema]
    if params.body_schema is not None:
        body = Parameter(name="body", schema=params.body_schema, required=True)
        located.append(("whole_body", body))
    taken = {name for _, each in located for name in (each.name, each.on_wire)}
    located += [("query", each) for each in _paging(operation) if each.name not in taken]
    declared = {each.name for _, each in located}
    found: dict[str, Input] = {}
    for location, parameter in located:
        # A name that had to be respelt never takes one that was declared.
        name = symbol_for(parameter.name, {*found, *(declared - {parameter.name})})
        found[name] = Input(name, location, parameter)
    return list(found.values())


def input_schema(provider: Provider, operation: Operation) -> Object:
    inputs = inputs_of(operation)
    return {
        "type": "object",
        "properties": {each.name: _described(each) for each in inputs},
        "required": [each.name for each in inputs if each.parameter.required],
        "additionalProperties": False,
    }


def symbol_for(text: str, taken: Container[str] = ()) -> str:
    """The nearest name that Flux can bind: `page[size]` is `page_size`."""
    name = "_".join(re.findall(r"\w+", text, re.ASCII)) or "value"
    name = f"_{name}" if name[0].isdigit() else name
    while name in taken or name in CONSTANTS:
        name += "_"
    return name


def _paging(operation: Operation) -> Iterator[Parameter]:
    """What lets a caller go on from where a read was cut short."""
    paging = operation.quirks.pagination if operation.direction == "read" else None
    if paging and paging.page:
        name, schema = paging.page.page_param, {"type": "integer"}
        yield Parameter(name=name, schema=schema, description="The page to start at.")
    if paging and paging.cursor:
        name, either = paging.cursor.cursor_param, {"type": ["string", "integer"]}
        yield Parameter(name=name, schema=either, description="The cursor to start at.")


def _described(given: Input) -> Object:
    schema, description = given.parameter.schema, given.parameter.description
    # Without an identity of its own, its `#` would come to mean the whole input's schema.
    own = {"$id": f"urn:input:{given.name}"} if '"$ref":' in to_json(schema) else {}
    return own | schema | ({"description": description} if description else {})
