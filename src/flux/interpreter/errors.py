"""`try`, `fallback`, `retry`, `scope` and `saga`. They catch `RunError`, and never `Parked`."""

from contextlib import suppress

from flux.envelope.cancellation import ReplayEnded
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.interpreter.code import Code, Returned, bound_to
from flux.interpreter.compiler import Compiler, is_dispatch
from flux.interpreter.decisions import decide, decide_after
from flux.interpreter.gather import undisturbed
from flux.lang import tree
from flux.lang.evaluate import Env
from flux.values import Json

_DELAY_MS = 500
_LARGEST_FACTOR = 1024


def is_final(error: RunError) -> bool:
    """Whether it is a denial, a type error, a spent budget or an interrupted effect."""
    return error.kind != RunError.kind


def try_(compiler: Compiler, node: tree.Try) -> Code:
    name = compiler.name("try", node)
    body, handler = compiler.block(node.body), compiler.block(node.handler or ())

    async def run(env: Env, site: CallSite) -> Json:
        try:
            return await body.run(env, site.at(name))
        except RunError as error:
            if node.error:
                env[node.error] = str(error)
        return await handler.run(env, site.at(f"{name}:catch"))

    return Code(run)


def fallback(compiler: Compiler, node: tree.Fallback) -> Code:
    name = compiler.name("fallback", node)
    arms = [compiler.block(arm.body) for arm in node.arms]

    async def run(env: Env, site: CallSite) -> Json:
        empties: list[Json] = []
        errors: list[RunError] = []
        for index, arm in enumerate(arms):
            try:
                result = await arm.run(env, site.at(f"{name}:{index}"))
            except RunError as error:
                errors.append(error)
                continue
            if result not in (None, "", [], {}):
                return result
            empties.append(result)
        if not empties:
            raise errors[-1]
        return empties[0]

    return bound_to(node.into, Code(run))


def retry(compiler: Compiler, node: tree.Retry) -> Code:
    name, journal = compiler.name("retry", node), compiler.run.journal
    body = compiler.block(node.body)
    delay = _DELAY_MS if node.delay is None else node.delay

    def wait(retry: int) -> int:
        factors = {"none": 1, "linear": retry, "exponential": 2 ** min(retry - 1, 10)}
        return delay * min(factors[node.backoff], _LARGEST_FACTOR)

    async def run(env: Env, site: CallSite) -> Json:
        for attempt in range(node.attempts - 1):
            here = site.at(f"{name}:{attempt}")
            try:
                return await body.run(env, here)
            except RunError as error:
                if is_final(error) or journal.was_interrupted(here.step):
                    raise
            await decide_after(journal, site.at(f"{name}:{attempt}:wait"), wait(attempt + 1))
        return await body.run(env, site.at(f"{name}:{node.attempts - 1}"))

    return bound_to(node.into, Code(run))


def scope(compiler: Compiler, node: tree.Scope) -> Code:
    acquire = node.acquire and compiler.compile(node.acquire)
    name, journal = compiler.name("scope", node), compiler.run.journal
    body, cleanup = compiler.block(node.body), compiler.block(node.cleanup or ())
    acquires_by_call = node.acquire is not None and is_dispatch(node.acquire.value)

    async def run(env: Env, site: CallSite) -> Json:
        here = site.at(name)
        if acquire:
            await acquire.run(env, site)
        # A cancellation replay cleans up only if the scope was entered. Only a crash can come
        # between an acquire's last record and this one, and then the resource is held anyway.
        if not (site.cancellation and acquires_by_call):
            decide(journal, here, lambda: "entered")
        last = site.at(f"{name}:finally").for_clean_up()
        try:
            result = await body.run(env, here)
        except Returned:
            await undisturbed(cleanup.run(env, last))
            raise
        except (RunError, ReplayEnded) as error:
            if isinstance(error, RunError):
                error.passed(f"{last.step}/")
            with suppress(RunError, Returned):
                await undisturbed(cleanup.run(env, last))
            raise
        await undisturbed(cleanup.run(env, last))
        return result

    return Code(run)


def saga(compiler: Compiler, node: tree.Saga) -> Code:
    name = compiler.name("saga", node)
    steps = [(compiler.block(step.body), compiler.block(step.undo or ())) for step in node.steps]

    async def undo(finished: int, error: RunError, env: Env, site: CallSite) -> None:
        for index in reversed(range(finished)):
            here = site.at(f"{name}:{index}:undo")
            error.passed(f"{here.step}/")
            with suppress(RunError, Returned):
                await steps[index][1].run(env, here)

    async def run(env: Env, site: CallSite) -> Json:
        result = None
        for index, (body, _) in enumerate(steps):
            try:
                result = await body.run(env, site.at(f"{name}:{index}"))
            except RunError as error:
                await undo(index, error, env, site)
                raise
        return result

    return Code(run)
