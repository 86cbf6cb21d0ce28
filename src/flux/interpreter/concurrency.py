"""`parallel`, `each … parallel`, `race` and `timeout`. Each arm has bindings of its own."""

import time
from collections.abc import Awaitable, Callable

from flux.envelope.cancellation import ReplayEnded
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.interpreter.code import Code, bound_to
from flux.interpreter.compiler import Compiler, makes_steps
from flux.interpreter.errors import is_final
from flux.interpreter.gather import most_pressing, together
from flux.interpreter.race import ALL_FAILED, Arm, Race
from flux.interpreter.time_slice import TimeSlice
from flux.journal.journal import Parked
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.lang.limits import Tally, bounded
from flux.values import Json


def parallel(compiler: Compiler, node: tree.Parallel) -> Code:
    name = compiler.name("parallel", node)
    arms = {str(arm.name): compiler.block(arm.body) for arm in node.arms}

    async def run(env: Env, site: CallSite) -> Json:
        running = [code.run(dict(env), site.at(f"{name}:{arm}")) for arm, code in arms.items()]
        results = dict(zip(arms, await together(running), strict=True))
        env.update(results)
        return bounded(results)

    return Code(run)


async def each_at_once(
    run_item: Callable[[int], Awaitable[Json]], count: int, width: int, time_slice: TimeSlice
) -> list[Json]:
    """Every item runs, whatever becomes of the others: which ran must not depend on timing."""
    results: list[Json] = [None] * count
    raised: dict[int, BaseException] = {}
    started, tally = 0, Tally()

    async def worker() -> None:
        nonlocal started
        while (index := started) < count:
            if time_slice.last is not None and index > time_slice.last:
                raised[index] = ReplayEnded()
                return
            time_slice.round, started = index, index + 1
            try:
                results[index] = await run_item(index)
                tally.add(results[index])
            except (RunError, Parked, ReplayEnded) as error:
                results[index], raised[index] = None, error
            if time.monotonic() > time_slice.due:
                await time_slice.give_way()

    await together([worker() for _ in range(min(width, count))])
    if raised:
        raise most_pressing(raised[index] for index in sorted(raised))
    return results


def race_(compiler: Compiler, node: tree.Race) -> Code:
    name, journal = compiler.name("race", node), compiler.run.journal
    labels = [arm.name or str(index) for index, arm in enumerate(node.arms)]
    bodies = [(compiler.block(arm.body), makes_steps(arm)) for arm in node.arms]

    async def run(env: Env, site: CallSite) -> Json:
        arms = [
            Arm(site.at(f"{name}:{label}"), body, env, has_steps)
            for label, (body, has_steps) in zip(labels, bodies, strict=True)
        ]
        race = Race(journal, site.at(name), node.duration, arms, errors_win=False)
        verdict = await race.run()
        if isinstance(verdict, int):
            return _adopt(race, verdict, env)
        if verdict != ALL_FAILED:
            raise RunError(f"the race timed out after {node.duration}ms")
        errors = [race.results[index].error for index in range(len(arms))]
        causes = "; ".join(f"{label}: {error}" for label, error in zip(labels, errors, strict=True))
        # What must not be retried on its own must not be retried as part of a race.
        kind = next((type(e) for e in errors if isinstance(e, RunError) and is_final(e)), RunError)
        raise kind(f"all branches of the race failed: {causes}")

    return bound_to(node.into, Code(run))


def timeout(compiler: Compiler, node: tree.Timeout) -> Code:
    name, journal = compiler.name("timeout", node), compiler.run.journal
    body, has_steps = compiler.block(node.body), any(map(makes_steps, node.body))

    async def run(env: Env, site: CallSite) -> Json:
        here = site.at(name)
        arms = [Arm(here, body, env, has_steps)]
        race = Race(journal, here, node.duration, arms, errors_win=True)
        if await race.run() == 0:
            if isinstance(error := race.results[0].error, RunError):
                error.passed(here.step)
            return _adopt(race, 0, env)
        cut_short = journal.was_interrupted(here.step)
        note = "; an effect was interrupted, and may have happened" if cut_short else ""
        raise RunError(f"timed out after {node.duration}ms{note}")

    return bound_to(node.into, Code(run))


def _adopt(race: Race, winner: int, env: Env) -> Json:
    """Take the winner's bindings and result. A loser's would depend on timing."""
    result = race.results[winner]
    env.update(result.env)
    if result.error:
        raise result.error
    return result.value
