"""Tokens and cost of model calls, summed and laid out as a table."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from flux.journal.records import Finished
from flux.models.prices import Price, cost_of_reply, full_name
from flux.present import summaries
from flux.values import Object

_TOKENS = {
    "INPUT": "input_tokens",
    "CACHE READ": "cache_read_tokens",
    "CACHE WRITE": "cache_creation_tokens",
    "OUTPUT": "output_tokens",
    "REASONING": "reasoning_tokens",
}


def grouped(
    calls: list[tuple[str, Finished]], by: str, prices: Mapping[str, Price]
) -> list[Object]:
    """The sums for each model, session or day. Each call comes with its session."""
    groups: defaultdict[str, list[Finished]] = defaultdict(list)
    for name, call in calls:
        day = summaries.moment(call.at, "%Y-%m-%d")
        keys = {"model": full_name(call.value["model"]), "session": name, "day": day}
        groups[keys[by]].append(call)
    return [{by: key} | summed(group, prices) for key, group in sorted(groups.items())]


def table(rows: list[Object], by: str) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    return (by.upper(), "CALLS", *_TOKENS, "CACHED", "COST"), [_cells(row, by) for row in rows]


def summed(calls: list[Finished], prices: Mapping[str, Price]) -> Object:
    """`cache_share` is the part of the input that was read from the cache, from 0 to 1.

    `cost_usd` is null unless every call has a price.
    """
    tokens: Counter[str] = Counter()
    known, unpriced = 0.0, set()
    for call in calls:
        tokens.update(call.value["usage"])
        dollars = cost_of_reply(call.value, call.at, prices)
        if dollars is None:
            unpriced.add(full_name(call.value["model"]))
        known += dollars or 0
    sent = tokens["input_tokens"]
    return {
        "calls": len(calls),
        "usage": {name: tokens[name] for name in _TOKENS.values()},
        "cache_share": round(tokens["cache_read_tokens"] / sent, 4) if sent else None,
        "cost_usd": None if unpriced else round(known, 8),
        "known_cost_usd": round(known, 8),
        "unpriced": sorted(unpriced),
    }


def cost_of(row: Object) -> str:
    dollars = f"${row['known_cost_usd']:,.4f}"
    if row["unpriced"]:
        return f"{dollars} + unknown" if row["known_cost_usd"] else "unknown"
    return dollars


def _cells(row: Object, by: str) -> tuple[str, ...]:
    counts = (row["calls"], *row["usage"].values())
    cached = "" if row["cache_share"] is None else f"{row['cache_share']:.0%}"
    return (row[by], *(f"{number:,}" for number in counts), cached, cost_of(row))
