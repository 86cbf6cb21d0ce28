"""Fuzzy matching: finds the part of a file that is most like the text that an edit missed.

The costly comparison sees only a few short candidates, however large the file or the text.
Secrets are redacted only later, so a line is shown whole or not at all.
"""

import heapq
import re
import unicodedata

REGION_BYTES = 256 * 1024
MAX_LINES = 20
MAX_LINE_BYTES = 200
COMPARED_BYTES = 400
CANDIDATES = 8
MIN_LIKENESS = 0.5
MAX_SHOWN_BYTES = 1000
WRAPPED_BYTES = 60
MAX_DIFFERENCES = 5

_ENCODED = re.compile(rb"(?=.*[A-Za-z0-9])[\w+/-]{%d}" % WRAPPED_BYTES)
_NOT_PLAIN = bytes([*range(0x0A), *range(0x0B, 0x21), *range(0x7F, 0x100)])


def nearest_text(data: bytes, wanted: bytes) -> tuple[int, str] | None:
    """The line number and text of the closest match, with notes on invisible differences."""
    from difflib import SequenceMatcher

    wanted_lines = wanted.strip().split(b"\n", MAX_LINES)[:MAX_LINES]
    clues = [line.strip()[:MAX_LINE_BYTES] for line in wanted_lines]
    anchor = max(clues, key=len)
    offset = _region_start(data, clues)
    region = data[offset : offset + REGION_BYTES]
    lines = [line[:MAX_LINE_BYTES] for line in region.split(b"\n")]
    trigrams = _trigrams(anchor)

    def overlap(index: int) -> float:
        own = _trigrams(lines[index].strip())
        return len(own & trigrams) / (len(own | trigrams) or 1)

    def likeness(start: int) -> float:
        found = b"\n".join(line.strip() for line in lines[start : start + len(clues)])
        sought = b"\n".join(clues)
        return SequenceMatcher(None, found[:COMPARED_BYTES], sought[:COMPARED_BYTES], False).ratio()

    candidates = heapq.nlargest(CANDIDATES, range(len(lines)), key=overlap)
    start = max((max(index - clues.index(anchor), 0) for index in candidates), key=likeness)
    if not anchor:
        return None
    if likeness(start) < MIN_LIKENESS:
        # It may be a short part of a long line, and differ only in spacing, accents or the like.
        plain, sought = _plain(region), _plain(b"\n".join(clues))
        if len(sought) < 2 or (position := plain.find(sought)) < 0:
            return None
        start = plain.count(b"\n", 0, position)
    first = data.count(b"\n", 0, offset) + start
    # From the file again, since the region's last line may be cut.
    begin = offset + len(region) - len(region.split(b"\n", start)[-1])
    shown = data[begin:].split(b"\n", len(clues))[: len(clues)]
    above = [data[max(begin - 1 - WRAPPED_BYTES, 0) : max(begin - 1, 0)], *shown]
    text = list(map(_shown, shown, above))
    return first + 1, "\n".join([*text, *_differences(text, wanted, first + 1)[:MAX_DIFFERENCES]])


def _differences(shown: list[str], wanted: bytes, first: int) -> list[str]:
    """A note for each difference that the lines, as they are shown, do not reveal."""
    from flux.system.lookalikes import hidden_differences

    lines = wanted.split(b"\n")
    skipped = next(index for index, line in enumerate(lines) if line.strip())
    return [
        f"(line {first + index - skipped}, {difference})"
        for index, (found, line) in enumerate(zip(shown, lines[skipped:], strict=False), skipped)
        if len(line) <= MAX_SHOWN_BYTES and found.encode() != line
        for difference in hidden_differences(
            found,
            line.decode(),
            starts=index > 0 or line[:1].isspace(),
            ends=index < len(lines) - 1,
        )
    ]


def _plain(text: bytes) -> bytes:
    """Only its line ends and visible ASCII characters, with accents taken off letters."""
    decomposed = unicodedata.normalize("NFKD", text.decode(errors="replace"))
    return decomposed.encode().translate(None, _NOT_PLAIN)


def _shown(line: bytes, above: bytes) -> str:
    """Wrapped base64 is left out too: a secret in it may go on past the lines that are shown."""
    is_wrapped = any(_ENCODED.fullmatch(text[-WRAPPED_BYTES:]) for text in (above, line))
    if is_wrapped or len(line) > MAX_SHOWN_BYTES:
        return f"[a line of {len(line):,} bytes]"
    return line.decode(errors="replace")


def _region_start(data: bytes, clues: list[bytes]) -> int:
    """Where to look in a large file: around the longest of the clues that it holds."""
    if len(data) > REGION_BYTES:
        for clue in sorted(clues, key=len, reverse=True):
            if (position := data.find(clue)) >= 0:
                return data.rfind(b"\n", 0, max(position - REGION_BYTES // 2, 0)) + 1
    return 0


def _trigrams(text: bytes) -> set[bytes]:
    return {text[index : index + 3] for index in range(len(text) - 2)}
