"""Helpers for the built-in sessions. A limit never parts a tool's result from its call."""

from typing import Any, TypeAlias

import msgspec

from flux.exceptions import UserError
from flux.values import to_json

Item: TypeAlias = dict[str, Any]


def check_items(items: list[Item]) -> None:
    if not isinstance(items, list | tuple) or not all(isinstance(item, dict) for item in items):
        raise UserError("a session takes a list of dicts, each with a 'role' and a 'content'")


def encode_items(items: list[Item]) -> list[str]:
    """Each item as the JSON text that a database keeps."""
    check_items(items)
    try:
        return [to_json(item) for item in items]
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(f"a session's items must be JSON: {error}") from None


def decode_item(text: str) -> Item:
    return msgspec.json.decode(text, type=Item)


def check_limit(limit: int | None, name: str = "limit") -> None:
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise UserError(f"{name} must be a whole number, 0 or more, not {limit!r}")


def newest(items: list[Item], limit: int | None) -> list[Item]:
    if limit is None or len(items) <= limit:
        return items
    return without_strays(items[len(items) - limit :])


def without_strays(items: list[Item]) -> list[Item]:
    """The items, but for results whose call is not among them."""
    kept: list[Item] = []
    calls = set()
    for item in items:
        for call in item.get("tool_calls") or ():
            calls.add(call.get("id") if isinstance(call, dict) else getattr(call, "id", None))
        if answers := item.get("tool_call_id"):
            is_stray = answers not in calls
        else:
            # With no id to go by, a result answers what comes before it.
            is_stray = item.get("role") == "tool" and not kept
        if not is_stray:
            kept.append(item)
    return kept
