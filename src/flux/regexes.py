"""Regular expressions that cost nothing at start-up: Flux's own, and RE2 for users' patterns.

RE2's time is linear in the text.
"""

import re
from typing import Any, AnyStr, cast

from flux.exceptions import InvalidValue
from flux.values import excerpt

# With RE2's default, a large pattern outgrows its DFA and runs hundreds of times slower.
MAX_MEMORY_BYTES = 64 * 1024 * 1024
_LONGEST_REASON = 200  # RE2 may quote the whole pattern.


class _LazyPattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return found


def lazy_regex(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, but on first use. Call its methods: the functions of `re` do not take it."""
    return cast(re.Pattern[AnyStr], _LazyPattern(pattern, flags))


def re2_options(*, capture: bool = False) -> Any:
    import re2

    options = re2.Options()
    options.max_mem = MAX_MEMORY_BYTES
    options.log_errors = False
    options.never_capture = not capture
    return options


def bad_pattern(pattern: str, reason: str) -> InvalidValue:
    over = f"compiled, it is over the limit of {MAX_MEMORY_BYTES >> 20} MiB"
    reason = over if "pattern too large" in reason else reason[:_LONGEST_REASON]
    return InvalidValue(f"{excerpt(pattern)} is not a valid RE2 pattern: {reason}")
