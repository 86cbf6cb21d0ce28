"""Pure expressions. A quick one runs on the event loop, and a slow one in a helper process.

Whether a slow one ended or was cancelled is recorded, so that a cancellation replay stops at the
same expression, and its `finally` sees the same bindings.
"""

import asyncio

from flux.envelope.cancellation import ReplayEnded
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.interpreter.code import Code
from flux.journal.journal import Journal
from flux.journal.records import Decided
from flux.lang import tree
from flux.lang.effort import TooSlow
from flux.lang.evaluate import Env, compile_expression, evaluate_measured, symbols_read
from flux.lang.limits import remember_extent
from flux.values import Json

_HELPER_START_MS = 2000


def pure(journal: Journal, node: tree.Expression, *, lenient: bool = False) -> Code:
    quick = compile_expression(node, lenient=lenient, quick=True)

    def step(site: CallSite) -> str:
        return site.step_of(f"computed:{node.at.line}:{node.at.column}{':old' * lenient}")

    async def run(env: Env, site: CallSite) -> Json:
        # Asked first, since what was slow then may be quick now.
        if site.cancellation and _has_ended(journal, step(site)) is False:
            raise ReplayEnded
        try:
            return quick(env)
        except TooSlow:
            pass
        return await slowly(env, site)

    async def slowly(env: Env, site: CallSite) -> Json:
        replay, known = site.cancellation, _has_ended(journal, step(site))
        ended = known
        # With no record, the process may have died in this expression.
        patience = (replay.patience_ms + _HELPER_START_MS) / 1000 if replay and not known else None
        try:
            async with asyncio.timeout(patience):
                value = await _in_helper(node, lenient, env)
            ended = True
            return value
        except RunError:
            ended = True
            raise
        except TimeoutError:
            ended = False
            raise ReplayEnded from None
        except asyncio.CancelledError:
            ended = bool(known)  # An earlier pass may have gone on from here.
            raise
        finally:
            if ended is not known and not journal.replaying:
                journal.append(Decided(step(site), ended))

    return Code(run, quick)


def _has_ended(journal: Journal, step: str) -> bool | None:
    decided = journal.find(Decided, step)
    return None if decided is None else bool(decided.value)


async def _in_helper(node: tree.Expression, lenient: bool, env: Env) -> Json:
    from flux.offload import offload

    # The other names go too, for the hint about a symbol that is unbound.
    given = dict.fromkeys(env) | {name: env[name] for name in symbols_read(node) if name in env}
    value, extent = await offload(evaluate_measured, node, lenient, given)
    remember_extent(value, extent)
    return value
