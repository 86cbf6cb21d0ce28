"""Text replacements on raw bytes, as pure functions. Bytes outside a match never change.

Both `\\n` and `\\r\\n`, in the old text and in the new, stand for the file's own line end. So
matching is done on a flat copy, whose lines all end in `\\n`, and the real ends are put back.
"""

import re
from codecs import BOM_UTF8
from itertools import chain

from flux.exceptions import InvalidValue, RunError
from flux.system.base import Patch, Replacement
from flux.values import MAX_VALUE_BYTES

LINES_NAMED = 10


def patched(data: bytes, patch: Patch) -> bytes:
    """`data` after all the replacements, or a `RunError` about the first that cannot be made."""
    total = len(patch.replacements)
    if not total:
        raise InvalidValue(f"cannot edit '{patch.path}': no edits were given")
    for number, replacement in enumerate(patch.replacements, 1):
        try:
            data = _replace(data, replacement)
        except ValueError as error:
            which = f" (edit {number} of {total} failed, so none was made)" if total > 1 else ""
            raise RunError(f"cannot edit '{patch.path}'{which}: {error}") from None
    return data


def _replace(data: bytes, replacement: Replacement) -> bytes:
    flat = _flatten(data)
    old, new = _flatten(replacement.old.encode()), _flatten(replacement.new.encode())
    if not old:
        raise ValueError("the text to replace is empty")
    count = flat.count(old)
    if not count:
        raise ValueError(_not_found(flat, old))
    if not replacement.everywhere:
        _require_unique(flat, old, count)
    if len(data) + count * (len(new) - len(old)) > MAX_VALUE_BYTES:
        raise ValueError(f"it would grow past the limit of {MAX_VALUE_BYTES:,} bytes")

    lines, crlf_lines = flat.count(b"\n"), len(data) - len(flat)
    if not lines:
        result = data.replace(old, replacement.new.encode())
    elif not crlf_lines:
        result = flat.replace(old, new)
    elif crlf_lines == lines:
        result = flat.replace(old, new).replace(b"\n", b"\r\n")
    else:
        result = _replace_among_mixed_ends(flat, re.findall(rb"\r?\n", data), old, new)
    lost_bom = data.startswith(BOM_UTF8) and not result.startswith(BOM_UTF8)
    return BOM_UTF8 + result if lost_bom else result


def _flatten(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n")


def _replace_among_mixed_ends(flat: bytes, ends: list[bytes], old: bytes, new: bytes) -> bytes:
    """Each new line ends like the one that it replaces, or else like its neighbour."""
    removed, added = old.count(b"\n"), new.count(b"\n")
    kept = _shared_last_lines(old, new)
    pieces = flat.split(old)
    new_ends: list[bytes] = []
    line = 0
    for piece in pieces[:-1]:
        start = line + piece.count(b"\n")
        new_ends += ends[line:start]
        line = start + removed
        last = min(max(start, line - kept - 1), len(ends) - 1)
        new_ends += (ends[min(start + index, last)] for index in range(added - kept))
        new_ends += ends[line - kept : line]
    new_ends += [*ends[line:], b""]
    lines = new.join(pieces).split(b"\n")
    return b"".join(chain.from_iterable(zip(lines, new_ends, strict=True)))


def _shared_last_lines(old: bytes, new: bytes) -> int:
    old_lines, new_lines = old.split(b"\n")[:-1], new.split(b"\n")[:-1]
    count = 0
    while old_lines and new_lines and old_lines.pop() == new_lines.pop():
        count += 1
    return count


def _require_unique(flat: bytes, old: bytes, count: int) -> None:
    # `count` leaves out matches that overlap, which are just as ambiguous.
    starts = [flat.find(old)]
    while len(starts) <= LINES_NAMED and (start := flat.find(old, starts[-1] + 1)) >= 0:
        starts.append(start)
    if len(starts) == 1:
        return
    lines = dict.fromkeys(str(flat.count(b"\n", 0, start) + 1) for start in starts[:LINES_NAMED])
    where = ("lines " if len(lines) > 1 else "line ") + ", ".join(lines)
    more = " and further on" if len(starts) > LINES_NAMED else ""
    raise ValueError(
        f"the text to replace has {max(count, len(starts))} matches, on {where}{more}; "
        "include more of the text around it, or replace all of them"
    )


def _not_found(flat: bytes, old: bytes) -> str:
    from flux.system.fuzzy_match import nearest_text

    message = "the text to replace was not found"
    if nearest := nearest_text(flat, old):
        line, text = nearest
        return f"{message}; the nearest is at line {line}:\n{text}"
    return message
