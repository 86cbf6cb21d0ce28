"""Tokens and cost, read off the journal."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from importlib import import_module
from itertools import groupby

from flux.fairness import paced
from flux.journal.store import RunInfo, Store, skipping_unverified
from flux.journal.views.queries import paid_in_session
from flux.models.prices import cost_of_reply, full_name
from flux.services.sessions import Sessions
from flux.surfaces.server.schemas import Tokens
from flux.values import Object


def tokens(usage: Mapping[str, int]) -> dict[str, int]:
    return {name: usage.get(f"{name}_tokens", 0) for name in Tokens.model_fields}


def every_session(store: Store) -> Iterator[list[RunInfo]]:
    """A 256th of the index at a time, since to read it whole would hold the event loop."""
    for prefix in range(256):
        for _, runs in groupby(store.runs(f"{prefix:02x}"), lambda info: info.session):
            yield list(runs)


async def usage_of(
    sessions: Sessions,
    owner: str,
    among: Iterable[list[RunInfo]],
    *,
    skips_unverified: bool = False,
) -> Object:
    """By model, over those of these sessions that are the owner's."""
    await asyncio.to_thread(import_module, "genai_prices")  # It is slow to load.
    store, prices = sessions.store, sessions.driver.host.settings.prices
    calls: Counter[str] = Counter()
    used: defaultdict[str, Counter[str]] = defaultdict(Counter)
    costs: dict[str, float] = defaultdict(float)
    unpriced = set()
    async for runs in paced(among):
        records = []
        with skipping_unverified() if skips_unverified else nullcontext():
            if sessions.owner(runs[0].session) == owner:
                records = [store.records(info.session, info.run) async for info in paced(runs)]
        async for call in paced(paid_in_session(records)):
            model, cost = full_name(call.value["model"]), cost_of_reply(call.value, call.at, prices)
            calls[model] += 1
            used[model].update(call.value["usage"])
            costs[model] += cost or 0
            if cost is None:
                unpriced.add(model)
    return {
        "models": [
            {
                "model": model,
                "calls": calls[model],
                "usage": tokens(used[model]),
                "cost_usd": None if model in unpriced else round(costs[model], 8),
            }
            for model in sorted(calls)
        ]
    }
