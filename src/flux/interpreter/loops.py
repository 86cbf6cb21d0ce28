"""`repeat`, `each` and `loop`."""

import math
import time
from collections.abc import Awaitable
from copy import copy

from flux.envelope.cancellation import ReplayEnded
from flux.envelope.site import CallSite, Stopwatch
from flux.exceptions import InvalidValue, LimitReached
from flux.interpreter import old_runs
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler, makes_steps, remainder
from flux.interpreter.concurrency import each_at_once
from flux.interpreter.decisions import decide_after
from flux.interpreter.time_slice import TimeSlice
from flux.journal.journal import Journal, Parked
from flux.journal.parked_rounds import ParkedRounds, Round
from flux.lang import tree
from flux.lang.effort import TooSlow
from flux.lang.evaluate import Env
from flux.lang.limits import MAX_ROUNDS, Tally
from flux.lang.semantics import check_size, truthy, type_name
from flux.values import Json, excerpt

_ROUNDS_PER_CHECK = 16


def each(compiler: Compiler, node: tree.Each) -> Code:
    if node.parallel is None:
        return in_turn(compiler, node)
    items, width = compiler.compile(node.items), compiler.compile(node.parallel)
    name, body = compiler.name("parallel-each", node), compiler.block(node.body)
    journal, has_steps = compiler.run.journal, any(map(makes_steps, node.body))

    async def run(env: Env, site: CallSite) -> Json:
        every, most = as_list(await items.run(env, site)), await width.run(env, site)
        if type(most) is not int or most < 1:
            raise InvalidValue(f"parallel needs a whole number of at least 1, not {excerpt(most)}")

        def run_item(index: int) -> Awaitable[Json]:
            return body.run(env | {node.name: every[index]}, site.at(f"{name}:{index}"))

        # Items that make no step have nothing to wait for together.
        time_slice = TimeSlice(journal, site, name, may_give_up=not has_steps)
        results = await each_at_once(run_item, len(every), most if has_steps else 1, time_slice)
        return collected(results, flat=node.flat)

    return bound_to(node.into, Code(run))


def loop(compiler: Compiler, node: tree.Loop) -> Code:
    name, journal = compiler.name("loop", node), compiler.run.journal
    body = compiler.block(node.body)
    until = node.until and compiler.inner().compile(node.until)

    async def run(env: Env, site: CallSite) -> Json:
        rounds, step = _parked_rounds(journal, site), site.step_of(name)
        index, _, elapsed = rounds.restore(step, env) or (0, env, 0)
        watch = Stopwatch(elapsed)
        while True:
            here, before = site.at(f"{name}:{index}").watched(watch), dict(env)
            try:
                result = await body.run(env, here)
                if until and truthy(await until.run(env, here.at("until"))):
                    return result
            except Parked:
                rounds.save(step, Round(index, before, elapsed))
                raise
            wait = max(0, min(node.every, node.duration - watch.elapsed()))
            elapsed = await decide_after(journal, here, wait, lambda: math.ceil(watch.elapsed()))
            if elapsed >= node.duration:
                return result
            watch.set(elapsed)
            index += 1

    return bound_to(node.into, Code(run))


def _parked_rounds(journal: Journal, site: CallSite) -> ParkedRounds:
    """The run's, or an empty one where every round must be gone through again."""
    opened = journal.opened
    may_skip = opened.mode == "flow" and not (site.cancellation or old_runs.is_old(opened))
    return journal.parked_rounds if may_skip else ParkedRounds()


def as_rounds(count: Json) -> range:
    if type(count) is not int or count < 0:
        raise InvalidValue(f"repeat needs a whole number of rounds, not {excerpt(count)}")
    if count > MAX_ROUNDS:
        raise LimitReached(f"repeat runs {MAX_ROUNDS:,} rounds at most, not {count:,}")
    return range(count)


def as_list(items: Json) -> list[Json]:
    if not isinstance(items, list):
        raise InvalidValue(f"each needs a list, not the {type_name(items)} {excerpt(items)}")
    return items


def collected(results: list[Json], *, flat: bool) -> list[Json]:
    if flat:
        results = [x for result in results for x in (result if type(result) is list else [result])]
    check_size(results)
    return results


def in_turn(compiler: Compiler, node: tree.Repeat | tree.Each) -> Code:
    """A `repeat`, or an `each` that is not parallel."""
    is_each = isinstance(node, tree.Each)
    over = node.items if isinstance(node, tree.Each) else node.count
    source = compiler.compile(over)
    name = compiler.name("each" if is_each else "repeat", node)
    symbol, flat = (node.name, node.flat) if isinstance(node, tree.Each) else (None, False)
    ending = node.until if isinstance(node, tree.Repeat) else None
    body = compiler.block(node.body)
    until = ending and compiler.inner().compile(ending)
    # A `repeat` that binds nothing keeps only its last result, however many rounds it has.
    keeps = is_each or node.into is not None
    journal, may_park = compiler.run.journal, makes_steps(node)
    # A round that calls a function may take milliseconds.
    calls = any(isinstance(part, tree.Call) for part in tree.walk(node) if part is not over)
    stride = _ROUNDS_PER_CHECK if body.plain and not calls else 1

    async def run(env: Env, site: CallSite) -> Json:
        results: list[Json] = []
        items = (as_list if is_each else as_rounds)(await source.run(env, site))
        result, tally = None, Tally()
        function, test = body.plain, until.plain if until else None
        time_slice = TimeSlice(journal, site, name)
        last = time_slice.last
        rounds, first, before = _parked_rounds(journal, site), 0, env
        if may_park and (parked := rounds.restore(site.step_of(name), env)):
            first, (results, tally) = parked.number, parked.state
        counted = tally
        for index, item in enumerate(items[first:] if first else items, first):
            if symbol:
                env[symbol] = item
            if may_park:
                before, counted = dict(env), copy(tally) if keeps and until else tally
            if (
                last is not None and index == last
            ):  # Only the slower form stops where the round was cancelled.
                function = test = None
            try:
                try:
                    result = (
                        function(env)
                        if function
                        else await body.run(env, site.at(f"{name}:{index}"))
                    )
                except TooSlow as slow:
                    rest = remainder(body, slow).run(env, site.at(f"{name}:{index}"))
                    result = await time_slice.finish(index, rest)
                if keeps:
                    results.append(tally.add(result))
                if until:
                    try:
                        ends = (
                            test(env)
                            if test
                            else await until.run(env, site.at(f"{name}:{index}/until"))
                        )
                    except TooSlow:
                        rest = until.run(env, site.at(f"{name}:{index}/until"))
                        ends = await time_slice.finish(index, rest)
                    if truthy(ends):
                        break
            except Parked:
                del results[index:]
                rounds.save(site.step_of(name), Round(index, before, (results, counted)))
                raise
            if last is not None and index >= last:
                raise ReplayEnded
            if not index % stride and time.monotonic() > time_slice.due:
                time_slice.round = index
                await time_slice.give_way()
        return collected(results, flat=flat) if keeps else result

    return bound_to(node.into, Code(run))
