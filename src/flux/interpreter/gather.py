"""Runs things at once, and never leaves one running behind."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from flux.envelope.cancellation import ReplayEnded
from flux.exceptions import RunError
from flux.journal.journal import Parked

T = TypeVar("T")

# A parked arm has not finished, so neither a halt nor an error may unwind past it.
_ORDER = (asyncio.CancelledError, Parked, ReplayEnded, RunError)


async def together(arms: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Every arm's result, in order, once all have finished or parked."""
    if len(arms) == 1:
        return [await arms[0]]
    outcomes = await join([asyncio.create_task(arm) for arm in arms])
    if raised := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise most_pressing(raised)
    return outcomes  # type: ignore[return-value]


async def join(tasks: Sequence[asyncio.Task[T]]) -> list[T | BaseException]:
    """What each gave or raised. What stops the whole run, such as a full disk, cancels the rest."""

    def ended(task: asyncio.Task[T]) -> None:
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, _ORDER):
            for other in tasks:
                other.cancel()

    for task in tasks:
        task.add_done_callback(ended)
    return await asyncio.gather(*tasks, return_exceptions=True)


def most_pressing(raised: Iterable[BaseException]) -> BaseException:
    """What stops the whole run comes first, and among equals the first that is given."""

    def rank(error: BaseException) -> int:
        return next((place for place, kind in enumerate(_ORDER) if isinstance(error, kind)), -1)

    return min(raised, key=rank)


async def undisturbed(work: Coroutine[Any, Any, T]) -> T:
    """Its result. A cancellation that comes meanwhile waits until it has ended."""
    task, cancelled = asyncio.create_task(work), False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled:
        task.exception()  # Whatever it was, winding up meets it again.
        raise asyncio.CancelledError
    return task.result()
