"""`repeat` and `each`. A loop gives way now and then, so that even a pure one can be cancelled."""

import asyncio
import time
from collections.abc import Callable, Iterable

from flux.envelope.site import Site
from flux.exceptions import InvalidValue, LimitReached
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.lang.limits import MAX_ROUNDS
from flux.lang.semantics import check_size, truthy, type_name
from flux.values import Json, excerpt

_SLICE_SECONDS = 0.005
_ROUNDS_PER_LOOK = 16


def repeat(compiler: Compiler, node: tree.Repeat) -> Code:
    def rounds(count: Json) -> range:
        if type(count) is not int or count < 0:
            raise InvalidValue(f"repeat needs a whole number of rounds, not {excerpt(count)}")
        if count > MAX_ROUNDS:
            raise LimitReached(f"repeat runs {MAX_ROUNDS:,} rounds at most, not {count:,}")
        return range(count)

    count = compiler.compile(node.count)
    return _loop(compiler, node, compiler.name("repeat", node), count, rounds)


def each(compiler: Compiler, node: tree.Each) -> Code:
    items = compiler.compile(node.items)
    return _loop(compiler, node, compiler.name("each", node), items, as_list)


def as_list(items: Json) -> list[Json]:
    if not isinstance(items, list):
        raise InvalidValue(f"each needs a list, not the {type_name(items)} {excerpt(items)}")
    return items


def collected(results: list[Json], *, flat: bool) -> list[Json]:
    if flat:
        results = [x for result in results for x in (result if type(result) is list else [result])]
    check_size(results)
    return results


def _loop(
    compiler: Compiler,
    node: tree.Repeat | tree.Each,
    name: str,
    source: Code,
    expand: Callable[[Json], Iterable[Json]],
) -> Code:
    is_each = isinstance(node, tree.Each)
    symbol, flat = (node.name, node.flat) if isinstance(node, tree.Each) else (None, False)
    ending = node.until if isinstance(node, tree.Repeat) else None
    body = compiler.block(node.body)
    until = ending and compiler.inner().compile(ending)
    # A `repeat` that binds nothing keeps only its last result, however many rounds it has.
    keeps = is_each or node.into is not None

    async def run(env: Env, site: Site) -> Json:
        results: list[Json] = []
        result, function, pause = None, body.plain, time.monotonic() + _SLICE_SECONDS
        for index, item in enumerate(expand(await source.run(env, site))):
            if symbol:
                env[symbol] = item
            result = function(env) if function else await body.run(env, site.at(f"{name}:{index}"))
            if keeps:
                results.append(result)
            if until and truthy(
                until.plain(env)
                if until.plain
                else await until.run(env, site.at(f"{name}:{index}/until"))
            ):
                break
            if not (function and index % _ROUNDS_PER_LOOK) and time.monotonic() > pause:
                await asyncio.sleep(0)
                pause = time.monotonic() + _SLICE_SECONDS
        return collected(results, flat=flat) if keeps else result

    return bound_to(node.into, Code(run))
