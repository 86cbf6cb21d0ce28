"""The tail of a block's header: its options, and the name after `->`.

Both spellings of an option, `, key: value` and `key value`, are read here and nowhere else.
"""

from collections.abc import Mapping
from typing import Any

from flux.lang.effects import RISKS
from flux.lang.grammar.cursor import SYMBOLS, Cursor, Rule, one_of


def options(
    cursor: Cursor, rules: Mapping[str, Rule], *, into: bool = False, flat: bool = False
) -> dict[str, Any]:
    """Reads to the line's end. What follows `->` is under the keys `into` and `flat`."""
    found: dict[str, Any] = {}
    while cursor.token.kind != "end":
        if into and "into" not in found and cursor.accept("->"):
            if cursor.token.text == "flat" and cursor.peek().kind in SYMBOLS:
                if not flat:
                    cursor.report("only 'each' can collect with '-> flat'")
                found["flat"] = cursor.accept("flat")
            found["into"] = cursor.binding("a name for the result after '->'")
        elif rules and (cursor.accept(",") or cursor.token.kind == "name"):
            _option(cursor, rules, found)
        else:
            cursor.finish()
    if into and cursor.failed:
        _salvage_result(cursor, found)
    return found


def result(cursor: Cursor) -> str | None:
    """The tail of a header that has no options."""
    return options(cursor, {}, into=True).get("into")


def required(cursor: Cursor, found: Mapping[str, int], key: str, example: str) -> int:
    if key not in found:
        cursor.report(f"'{cursor.tokens[0].text}' needs '{key}'; add ', {key}: {example}'")
    return found.get(key, 1)


def risk(cursor: Cursor) -> str | None:
    word = cursor.choice("a risk", RISKS)
    return None if cursor.failed else RISKS[word]


def backoff(cursor: Cursor) -> str:
    word = cursor.choice("a backoff", ("none", "linear", "exponential"))
    return "none" if cursor.failed else word


def _option(cursor: Cursor, rules: Mapping[str, Rule], found: dict[str, Any]) -> None:
    key = cursor.token.text
    if key not in rules:
        cursor.expected(f"an option ({one_of(rules)})", rules)
        return
    if key in found:
        cursor.report(f"'{key}' is given twice; remove one")
    cursor.advance()
    cursor.accept(":")
    found[key] = rules[key](cursor)


def _salvage_result(cursor: Cursor, found: dict[str, Any]) -> None:
    """A broken header still binds its result, or every later use would be an error too."""
    arrows = [index for index, token in enumerate(cursor.tokens) if token.kind == "->"]
    if arrows and (names := [t for t in cursor.tokens[arrows[-1] :] if t.kind in SYMBOLS]):
        name = names[1] if names[0].text == "flat" and len(names) > 1 else names[0]
        found["into"] = name.text.removeprefix("$")
