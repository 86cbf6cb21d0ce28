"""Patterns from outside run on RE2, whose time is linear in the text. It loads on first use."""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from flux.exceptions import InvalidValue
from flux.values import excerpt

# With RE2's default, a large pattern outgrows its DFA and runs hundreds of times slower.
MAX_MEMORY_BYTES = 64 * 1024 * 1024

Finder: TypeAlias = Callable[[bytes, int], int | None]
"""Where the first match in some lines starts, from a position on."""

_ESCAPE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.", re.DOTALL)
_WITHIN_A_LINE = {r"\A": "^", r"\z": "$", r"\C": "."}


def re2_options() -> Any:
    import re2

    options = re2.Options()
    options.max_mem = MAX_MEMORY_BYTES
    options.log_errors = False
    options.never_capture = True
    return options


def line_finder(pattern: str, *, literal: bool) -> Finder:
    """Searches many lines at once, and finds what a search of each line alone would find."""
    import re2

    options = re2_options()
    options.never_nl = True
    options.literal = literal
    source = pattern
    if not literal:
        source = "(?m)" + _ESCAPE.sub(lambda it: _WITHIN_A_LINE.get(it[0], it[0]), pattern)
    try:
        search = re2.compile(source.encode(), options).search
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise InvalidValue(f"{excerpt(pattern)} is not a valid RE2 pattern: {reason}") from None

    def find(lines: bytes, position: int) -> int | None:
        match = search(lines, position)
        return match.start() if match else None

    return find
