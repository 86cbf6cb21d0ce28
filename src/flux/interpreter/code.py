"""`Code`: a compiled statement or expression, as a closure."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

from msgspec import Struct

from flux.envelope.site import CallSite
from flux.lang.evaluate import Env
from flux.values import Json

Plain: TypeAlias = Callable[[Env], Json]
Waiting: TypeAlias = Callable[[Env, CallSite], Coroutine[Any, Any, Json]]


class Code(Struct, frozen=True):
    run: Waiting
    plain: Plain | None = None
    """A much faster form, for code that makes no step. It may give up, and raise `TooSlow`."""


class Returned(Exception):
    """Carries a `return` out of its flow."""

    def __init__(self, value: Json) -> None:
        self.value = value


def plain(function: Plain) -> Code:
    """Code that is always quick."""

    async def run(env: Env, site: CallSite) -> Json:
        return function(env)

    return Code(run, function)


def then(code: Code, follow: Callable[[Json, Env], Json]) -> Code:
    """Code whose result is `follow` of this code's."""
    first = code.plain

    async def run(env: Env, site: CallSite) -> Json:
        return follow(await code.run(env, site), env)

    return Code(run, first and (lambda env: follow(first(env), env)))


def bound_to(name: str | None, code: Code) -> Code:
    """Code that also binds its result, if it is given a name."""
    if name is None:
        return code

    async def bind(env: Env, site: CallSite) -> Json:
        value = env[name] = await code.run(env, site)
        return value

    if not (value_of := code.plain):
        return Code(bind)

    def bind_plain(env: Env) -> Json:
        value = env[name] = value_of(env)
        return value

    return Code(bind, bind_plain)
