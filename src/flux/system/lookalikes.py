"""Spells out how two lines differ, when the difference cannot be seen.

Secrets are redacted only later, so nothing is said of lines that differ in any other way.
"""

import unicodedata
from difflib import SequenceMatcher
from itertools import groupby

MAX_NAMED = 4

_NAMES = {"\t": "TAB", "\r": "CARRIAGE RETURN", "\f": "FORM FEED", "\x1b": "ESCAPE"}
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Mn", "Me", "Zs", "Zl", "Zp")
_BLANK_GLYPHS = "\u115f\u1160\u2800\u3164\uffa0"


def hidden_differences(found: str, wanted: str, *, starts: bool, ends: bool) -> list[str]:
    """Describe each difference. `starts` and `ends` say whether `wanted` reaches those ends."""
    differences = []
    for kind, start, end, low, high in SequenceMatcher(None, found, wanted, False).get_opcodes():
        is_outside = (high == 0 and not starts) or (low == len(wanted) and not ends)
        if kind == "equal" or (kind == "delete" and is_outside):
            continue
        if low == 0 and not starts:
            start = max(start, end - (high - low))
        elif high == len(wanted) and not ends:
            end = min(end, start + (high - low))
        ours, theirs = found[start:end], wanted[low:high]
        if not _look_alike(ours, theirs):
            return []
        differences.append(
            f"column {start + 1}: the file has {_spelled(ours)} where you gave {_spelled(theirs)}"
        )
    return differences


def _look_alike(left: str, right: str) -> bool:
    """Any character outside ASCII may pass for another one, as a Cyrillic letter or a dash does."""
    left, right = _visible(left), _visible(right)
    if unicodedata.normalize("NFKC", left) == unicodedata.normalize("NFKC", right):
        return True
    pairs = zip(left, right, strict=False)
    return len(left) == len(right) and all(a == b or not (a + b).isascii() for a, b in pairs)


def _visible(text: str) -> str:
    return "".join(
        character
        for character in text
        if unicodedata.category(character) not in _INVISIBLE_CATEGORIES
        and character not in _BLANK_GLYPHS
    )


def _spelled(text: str) -> str:
    runs = [(character, len(list(run))) for character, run in groupby(text)]
    names = [_name(character) + f" ({count} times)" * (count > 1) for character, count in runs]
    return ", ".join(names[:MAX_NAMED]) + " and more" * (len(names) > MAX_NAMED) or "nothing"


def _name(character: str) -> str:
    name = _NAMES.get(character) or unicodedata.name(character, "")
    return f"U+{ord(character):04X} {name}".rstrip()
