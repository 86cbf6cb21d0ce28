"""RE2 set-up for users' patterns. Its time is linear in the text, and it loads on first use."""

from typing import Any

from flux.exceptions import InvalidValue
from flux.values import excerpt

# With RE2's default, a large pattern outgrows its DFA and runs hundreds of times slower.
MAX_MEMORY_BYTES = 64 * 1024 * 1024
_LONGEST_REASON = 200  # RE2 may quote the whole pattern.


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
