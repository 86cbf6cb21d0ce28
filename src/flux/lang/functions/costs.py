"""Which calls of the pure functions are too slow for the event loop, judged by their arguments.

A function that is not listed here is taken to visit all of every argument.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from flux.lang.effort import MOST_ITEMS, is_large, is_large_container
from flux.lang.functions.function import Function
from flux.lang.functions.patterns import compile_pattern
from flux.lang.limits import known_size
from flux.regexes import lazy_regex
from flux.values import MAX_VALUE_BYTES, Json

SlowTest: TypeAlias = Callable[..., bool]
"""Takes a value for each of a function's inputs."""

LONGEST_QUICK_HTML = 1_000
LONGEST_QUICK_FORMULA = 2_000
_LONGEST_QUICK_PATH = 200
_MOST_COPIED = 1_000_000
"""The characters or items that one call into C may copy or scan."""
_MOST_REGEX_STEPS = 1_000_000
_LARGEST_QUICK_PATTERN = 20_000
_UNICODE_CLASS_SIZE = 100
_COUNT = lazy_regex(r"([0-9]{1,4}),?\}")


def slow_test(function: Function) -> SlowTest | None:
    """None for a function that is always quick."""
    name = function.signature.name
    if name in _TESTS:
        return _TESTS[name]
    path = next((at for at, each in enumerate(function.inputs) if each in ("path", "by")), None)

    def visits_all(*values: Json) -> bool:
        for value in values:
            if value and is_large(value):
                return True
        # A path is followed once for each item.
        return path is not None and len(values[path] or "") > _LONGEST_QUICK_PATH

    return visits_all


def longest_quick_text(function: Function) -> int:
    """A call with only integers and texts of up to this length needs no `slow_test`."""
    return 0 if _TESTS.get(function.signature.name) is _regex else _LONGEST_QUICK_PATH


def is_timed(function: Function) -> bool:
    """Whether it may turn out slow as it runs: it evaluates a formula, or searches repeatedly."""
    takes_formula = any(each.formula for each in function.inputs.values())
    return takes_formula or function.signature.name == "regex_extract"


def _copies(value: Json, *others: Json) -> bool:
    return len(value) > _MOST_COPIED


def _concat(values: list[Json]) -> bool:
    for value in values:
        if type(value) is not list:
            kinds = set(map(type, values))
            return (list in kinds or dict in kinds) and any(map(is_large_container, values))
    # Lists that have been measured are only copied.
    unmeasured = (value for value in values if known_size(value) > MAX_VALUE_BYTES)
    return sum(map(len, values)) > _MOST_COPIED or any(map(is_large, unmeasured))


def _regex(text: str, pattern: str, group: Json = 0, every: bool = False) -> bool:
    """At worst, a search takes a step for each character and each instruction of the pattern."""
    size = len(pattern)
    if size <= MOST_ITEMS and "{" in pattern:
        size *= min(1000, math.prod(int(count) or 1 for count in _COUNT.findall(pattern)))
    if "\\p" in pattern or "\\P" in pattern:
        size *= _UNICODE_CLASS_SIZE
    if size > _LARGEST_QUICK_PATTERN:  # Then compiling it is slow.
        return True
    steps: int = len(text) * compile_pattern(pattern, capture=group != 0).programsize
    return steps > _MOST_REGEX_STEPS


_TESTS: dict[str, SlowTest | None] = {
    **dict.fromkeys(("abs", "first", "fmt", "last", "len", "repeat", "round")),
    **dict.fromkeys(("contains", "lower", "replace", "reverse", "skip", "trim", "upper"), _copies),
    "top": lambda items, n: min(len(items), n) > _MOST_COPIED,
    "concat": _concat,
    "html_to_markdown": lambda html: len(html) > LONGEST_QUICK_HTML,
    "regex_match": _regex,
    "regex_extract": _regex,
}
