"""JSON values, and helpers for text. A value is never changed once made, so it can be shared."""

import hashlib
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
"""null, a bool, a finite number, a string, a list of values, or an object with string keys."""

Object: TypeAlias = dict[str, Json]

MAX_VALUE_BYTES = 64 * 1024 * 1024
MAX_SOURCE_BYTES = 8 * 1024 * 1024
DEEPEST = 64
"""How far a value that comes in a request may nest."""
_LONGEST_MISSPELLING = 200  # Comparing two words takes quadratic time.
# tomllib's time and memory grow with the square of a key's parts.
_LONG_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+){100}"""


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def to_text(value: Json) -> str:
    """A string as it is, and anything else as compact JSON."""
    return value if isinstance(value, str) else to_json(value)


def parse_toml(text: str, parse_float: Callable[[str], float] = float) -> Object:
    """Raises `ValueError` with the cause."""
    import tomllib

    if re.search(_LONG_KEY, text):
        raise ValueError("a dotted key is nested more than 100 deep")
    try:
        return tomllib.loads(text, parse_float=parse_float)
    except RecursionError:
        raise ValueError("it is nested more than 100 deep") from None
    except ValueError as error:
        raise ValueError(syntax_problem(error, text)) from None


def syntax_problem(error: ValueError, text: str) -> str:
    """A parser's message, with the character that it points at, which may be invisible."""
    problem = str(error).partition("; use sys.")[0]
    if not (place := re.search(r"line (\d+),? column (\d+)( \(char \d+)?\)$", problem)):
        return problem
    line = text.split("\n")[int(place[1]) - 1].removesuffix("\r")
    if not (found := line[int(place[2]) - 1 :][:1]):
        return f"{problem}; the {'line ends there' if text.strip() else 'file is empty'}"
    name = f"'{found}'" if found.isprintable() else f"U+{ord(found):04X}, an invisible character"
    return f"{problem}; found {name}"


def well_formed(text: str) -> str:
    """Without any half of a surrogate pair, which nothing could store or send."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def excerpt(value: Json, limit: int = 80) -> str:
    """The start of a value's JSON, for a message."""
    text = to_json(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def without_nulls(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value is not None}


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def lines(text: str) -> list[str]:
    """The lines with their ends. Only LF ends one, as for grep and diff."""
    *ended, last = text.split("\n")
    return [f"{line}\n" for line in ended] + ([last] if last else [])


def is_too_deep(value: object, deepest: int = DEEPEST) -> bool:
    level = [value] if isinstance(value, (list, dict)) else []
    for _ in range(deepest):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (list, dict))
        ]
    return bool(level)


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(value: object) -> str:
    """A hash of a value that does not depend on the order of its keys."""
    return hash_bytes(msgspec.json.encode(value, order="sorted"))


def suggestion(word: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """The tail of a message about an unknown name: the nearest known one, if any is near."""
    from difflib import get_close_matches

    if len(word) > _LONGEST_MISSPELLING:
        return ""
    spellings = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), spellings, n=1, cutoff=likeness)
    return f"; did you mean '{spellings[nearest[0]]}'?" if nearest else ""
