"""Line-by-line regular expression search that RE2 runs on many lines at once."""

import re
from collections.abc import Callable
from typing import TypeAlias

from flux.regexes import bad_pattern, re2_options

Finder: TypeAlias = Callable[[bytes, int], int | None]
"""Where the first match in some lines starts, from a position on."""

_ESCAPE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.", re.DOTALL)
_WITHIN_A_LINE = {r"\A": "^", r"\z": "$", r"\C": "."}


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
        raise bad_pattern(pattern, reason) from None

    def find(lines: bytes, position: int) -> int | None:
        match = search(lines, position)
        return match.start() if match else None

    return find
