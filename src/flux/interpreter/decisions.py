"""Decisions: values that depend on time or on other runs, computed once and then recorded."""

import asyncio
from collections.abc import Callable

from flux.envelope.cancellation import stop_if_cancelled
from flux.envelope.site import CallSite
from flux.journal.journal import Journal
from flux.journal.records import Decided
from flux.values import Json


def decide(journal: Journal, site: CallSite, compute: Callable[[], Json]) -> Json:
    decided = journal.find(Decided, site.step)
    if decided is None:
        stop_if_cancelled(journal, site)
        journal.append(decided := Decided(site.step, compute()))
    return decided.value


async def decide_after(
    journal: Journal, site: CallSite, wait_ms: float, compute: Callable[[], Json] = lambda: None
) -> Json:
    """As `decide`, after a wait that a resumed run does not repeat."""
    if journal.find(Decided, site.step) is None:
        stop_if_cancelled(journal, site)
        await asyncio.sleep(min(wait_ms, 10**12) / 1000)
    return decide(journal, site, compute)
