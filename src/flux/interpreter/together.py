"""Runs things at once, and never leaves one running behind."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from flux.exceptions import RunError
from flux.journal.journal import Parked

T = TypeVar("T")


async def together(arms: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Every arm's result, in order, once all have finished or parked.

    What stops the whole run is raised first, then a park, and only then the first error: a parked
    arm has not finished, and an error would unwind past it.
    """
    if len(arms) == 1:
        return [await arms[0]]
    outcomes = await asyncio.gather(*arms, return_exceptions=True)
    if raised := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise min(raised, key=lambda e: 2 if isinstance(e, RunError) else isinstance(e, Parked))
    return outcomes  # type: ignore[return-value]
