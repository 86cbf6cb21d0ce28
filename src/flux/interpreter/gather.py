"""Runs coroutines concurrently, and never leaves one running behind."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from flux.envelope.cancellation import ReplayEnded
from flux.exceptions import RunError
from flux.journal.journal import Parked

T = TypeVar("T")

# A parked arm has not finished, so neither `ReplayEnded` nor an error may unwind past it.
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
    """The error to raise: one that stops the whole run, else by `_ORDER`, else the first."""

    def rank(error: BaseException) -> int:
        return next((index for index, kind in enumerate(_ORDER) if isinstance(error, kind)), -1)

    return min(raised, key=rank)


async def undisturbed(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it to its end. A cancellation that arrives meanwhile is raised afterwards."""
    task, cancelled = asyncio.create_task(coroutine), False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled:
        task.exception()  # The cancellation replay will raise it again.
        raise asyncio.CancelledError
    return task.result()
