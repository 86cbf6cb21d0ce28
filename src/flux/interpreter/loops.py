"""`repeat`, `each` and `loop`."""

import asyncio
import math
import time
from copy import copy

from flux.envelope.cancellation import ReplayEnded
from flux.envelope.site import CallSite, Stopwatch
from flux.exceptions import InvalidValue, LimitReached
from flux.interpreter import old_runs
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler, makes_steps
from flux.interpreter.concurrency import each_at_once
from flux.interpreter.decisions import decide_after
from flux.journal.journal import Journal, Parked
from flux.journal.parked_rounds import ParkedRounds, Round
from flux.journal.records import Decided
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.lang.limits import MAX_ROUNDS, Tally
from flux.lang.semantics import check_size, truthy, type_name
from flux.values import Json, excerpt

_ROUNDS_PER_CHECK = 16
_SLICE_SECONDS = 0.005


def each(compiler: Compiler, node: tree.Each) -> Code:
    if node.parallel is None:
        return in_turn(compiler, node)
    items, width = compiler.compile(node.items), compiler.compile(node.parallel)
    name, body = compiler.name("parallel-each", node), compiler.block(node.body)

    async def run(env: Env, site: CallSite) -> Json:
        every, most = as_list(await items.run(env, site)), await width.run(env, site)
        results = await each_at_once(body, node.name, every, most, env, site, name)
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
    source = compiler.compile(node.items if isinstance(node, tree.Each) else node.count)
    name = compiler.name("each" if is_each else "repeat", node)
    symbol, flat = (node.name, node.flat) if isinstance(node, tree.Each) else (None, False)
    ending = node.until if isinstance(node, tree.Repeat) else None
    body = compiler.block(node.body)
    until = ending and compiler.inner().compile(ending)
    # A `repeat` that binds nothing keeps only its last result, however many rounds it has.
    keeps = is_each or node.into is not None

    journal, may_park = compiler.run.journal, makes_steps(node)

    async def run(env: Env, site: CallSite) -> Json:
        results: list[Json] = []
        items = (as_list if is_each else as_rounds)(await source.run(env, site))
        result, function, tally = None, body.plain, Tally()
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
            try:
                result = (
                    function(env) if function else await body.run(env, site.at(f"{name}:{index}"))
                )
                if keeps:
                    results.append(tally.add(result))
                if until and truthy(
                    until.plain(env)
                    if until.plain
                    else await until.run(env, site.at(f"{name}:{index}/until"))
                ):
                    break
            except Parked:
                del results[index:]
                rounds.save(site.step_of(name), Round(index, before, (results, counted)))
                raise
            if last is not None and index >= last:
                raise ReplayEnded
            if not (function and index % _ROUNDS_PER_CHECK) and time.monotonic() > time_slice.due:
                await time_slice.give_way(index)
        return collected(results, flat=flat) if keeps else result

    return bound_to(node.into, Code(run))


class TimeSlice:
    """Makes a loop that never waits yield to the event loop, so that it can be cancelled.

    The round in which it was cancelled is recorded. The cancellation replay stops at that round, so
    its `finally` sees the same bindings every time.
    """

    def __init__(self, journal: Journal, site: CallSite, name: str) -> None:
        self._journal, self._site, self._name = journal, site, name
        self._since = time.monotonic()
        self.due = self._since + _SLICE_SECONDS
        stopped = site.cancellation and journal.find(Decided, self._step())
        self.last: int | None = stopped.value if stopped else None
        """The round after which the loop must stop, if one was recorded."""

    async def give_way(self, round: int) -> None:
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            self._stop(round)
            raise
        now, replay = time.monotonic(), self._site.cancellation
        # It has run for longer than the whole arm did, so the arm never got through it.
        if replay and self.last is None and (now - self._since) * 1000 > replay.patience_ms:
            self._stop(round)
            raise ReplayEnded
        self.due = now + _SLICE_SECONDS

    def _stop(self, round: int) -> None:
        if self.last is None:
            self._journal.append(Decided(self._step(), round))

    def _step(self) -> str:
        return self._site.at(f"{self._name}:stopped").step
