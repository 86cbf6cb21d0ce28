"""Builds a request from inputs and settings, by evaluating the operation's emitted Flux.

So what is sent is what the module shows. Flux of any other shape than the emitter's is refused.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias
from urllib.parse import quote, urlencode

from msgspec import Struct

from flux.exceptions import InvalidValue
from flux.lang import tree
from flux.lang.check import load
from flux.lang.evaluate import compile_expression
from flux.net.messages import Fetch
from flux.values import Object, to_text
from flux_connectors.building.emitter import flux_of
from flux_connectors.definition import Operation, Provider, Setting
from flux_connectors.inputs import Input, input_schema, inputs_of
from flux_connectors.setting_bindings import pins_of

Build: TypeAlias = Callable[[Object, Object], Fetch]
"""From the inputs and the settings, each by name."""

_CACHE_SIZE = 4096
_ARGUMENTS = frozenset({"method", "url", "query", "headers", "body", "fail_on_error"})


class Prepared(Struct, frozen=True):
    """A compiled operation. It holds its definition, so the `id` in its cache key stays unique."""

    provider: Provider
    operation: Operation
    inputs: list[Input]
    schema: Object
    settings: list[Setting]
    build: Build


_cache: dict[tuple[int, int], Prepared] = {}


def prepared(provider: Provider, operation: Operation) -> Prepared:
    key = id(provider), id(operation)
    if found := _cache.get(key):
        return found
    if len(_cache) >= _CACHE_SIZE:
        _cache.clear()
    found = _cache[key] = Prepared(
        provider,
        operation,
        inputs_of(operation),
        input_schema(provider, operation),
        list(pins_of(provider, operation.service, operation.path).values()),
        builder(flux_of(provider, operation)),
    )
    return found


def builder(source: str) -> Build:
    """The assertions about settings are for a flow: here a missing one was refused already."""
    match load(source, "<connector>", None).declarations:
        case [tree.Flow("op", body=[*head, tree.Return(tree.Call("http.request", given))]) as op]:
            arguments = {each.name or "": compile_expression(each.value) for each in given}
        case _:
            raise InvalidValue("a connector's Flux must be one op that returns http.request(…)")
    holders = [each.name for each in head[:1] if isinstance(each, tree.Bind)]
    is_known = all(isinstance(each, tree.Assert) for each in head[len(holders) :])
    if not (is_known and {"method", "url"} <= arguments.keys() <= _ARGUMENTS):
        raise InvalidValue(f"{op.name} does more than a connector's operation may")
    unset: Object = dict.fromkeys(each.name for each in op.parameters)

    def build(inputs: Object, settings: Object) -> Fetch:
        env = unset | inputs | dict.fromkeys(holders, settings)
        sent = {name: value(env) for name, value in arguments.items()}
        headers = {k: to_text(v) for k, v in sent.get("headers", {}).items() if v is not None}
        url = with_query(sent["url"], sent.get("query", {}))
        return Fetch(sent["method"], url, headers, to_text(sent.get("body", "")).encode())

    return build


def with_query(url: str, query: Mapping[str, object]) -> str:
    """As `http.request` does it: null is dropped, and a list repeats its name."""
    pairs = [
        (name, to_text(value))
        for name, values in query.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]
    return f"{url}{'&' if '?' in url else '?'}{urlencode(pairs, quote_via=quote)}" if pairs else url
