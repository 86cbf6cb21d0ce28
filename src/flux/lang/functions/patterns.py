"""Functions of regular expressions. They run on RE2, so no pattern can make a search backtrack."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from flux.exceptions import InvalidValue
from flux.lang.effort import check_time
from flux.lang.functions.function import pure
from flux.regexes import bad_pattern, re2_options
from flux.values import Json, count, excerpt

MAX_MATCHES = 500_000


@pure
def regex_match(s: str, pattern: str) -> bool:
    """Whether the RE2 pattern matches anywhere in the text."""
    return compile_pattern(pattern, capture=False).search(s) is not None


@pure
def regex_extract(s: str, pattern: str, group: int | str = 0, all: bool = False) -> Json:
    """The first match or its `group` (a number or name), else null; with `all`, a list of each."""
    regex = compile_pattern(pattern, capture=group != 0)
    if group not in (*range(regex.groups + 1), *regex.groupindex):
        has = f"{excerpt(pattern)} has {count(regex.groups, 'group')}"
        raise InvalidValue(f"'regex_extract' has no group {excerpt(group)} to give: {has}")
    number = regex.groupindex.get(group, group)
    spans = (match.span(number) for match in _matches(regex, s))
    found = (s[start:end] if start >= 0 else None for start, end in spans)
    return list(found) if all else next(found, None)


@lru_cache(maxsize=32)
def compile_pattern(pattern: str, *, capture: bool) -> Any:
    import re2

    try:
        return re2.compile(pattern, re2_options(capture=capture))
    except re2.error as error:
        raise bad_pattern(pattern, error.args[0].decode(errors="replace")) from None


def _matches(regex: Any, text: str) -> Iterator[Any]:
    found, previous = 0, None
    # The binding is slow to turn positions in bytes into characters, and in ASCII they are equal.
    for match in regex.finditer(text.encode() if text.isascii() else text):
        check_time()  # Each search may read to the end of the text.
        # The binding yields an empty match twice if it had to move forward to find it.
        if (span := match.span()) == previous:
            continue
        found, previous = found + 1, span
        if found > MAX_MATCHES:
            limit = f"at most {MAX_MATCHES:,} matches"
            raise InvalidValue(f"'regex_extract' gives {limit}, and this text has more")
        yield match
