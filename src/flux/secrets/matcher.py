"""Finds every form of every secret in bytes, in one pass however many there are.

It searches a copy without line breaks, so one form stands for a secret wrapped at any column, with
LF or CRLF. Every position that it gives is in the original.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from flux.regexes import re2_options
from flux.secrets.forms import SHORTEST_ENCODED, to_bytes, unbroken

# The automaton holds only each form's beginning, so that a long key builds as fast as a short one.
_ANCHOR = 16
_EDGE = 4
# A ceiling, of which RE2 takes what the secrets need. One that it reaches makes it 40 times slower.
_MOST_MEMORY_BYTES = 1 << 30


class Secret(NamedTuple):
    name: str
    value: str


class Span(NamedTuple):
    """A range of bytes that holds a secret or a mask."""

    start: int
    end: int
    secret: Secret | None  # None for a mask that was there already.


def mask(name: str) -> str:
    return f"[redacted:{name}]"


class Matcher:
    def __init__(self, forms: Mapping[bytes, Secret]) -> None:
        self.shortest = min(map(len, forms))
        """No fewer bytes can hold a secret."""
        masks = dict.fromkeys(to_bytes(mask(secret.name)) for secret in forms.values())
        self._owners: dict[bytes, Secret | None] = {**forms, **masks}
        self._candidates: dict[bytes, list[bytes]] = {}
        for form in self._owners:
            self._candidates.setdefault(form[:_EDGE], []).append(form)
        self._search = _search_for({form[:_ANCHOR] for form in self._owners})

    def spans(self, data: bytes) -> list[Span]:
        """Where the secrets are, in order. Those that overlap are one span, the first one's."""
        if not (found := self.matches(data)):
            return found
        masks = [span for span in found if span.secret is None]
        return _merged(span for span in found if span.secret and not _is_of_a_mask(span, masks))

    def partial_start(self, data: bytes) -> int:
        """The start of the longest suffix that may begin a secret, or else the length."""
        return len(data) - self._beginnings.overlap(data)

    def partial_end(self, data: bytes) -> int:
        """The end of the longest prefix that may end a secret."""
        return self._endings.overlap(data[::-1])

    def safe_length(self, data: bytes) -> int:
        """How many bytes are redacted in the same way whatever follows them."""
        cut = self.partial_start(data)
        across = (start for start, end, _ in _merged(self.matches(data)) if start < cut < end)
        return next(across, cut)

    def may_run_over(self, line: bytes) -> bool:
        """A quick test of whether a secret could go on before or after this line."""
        return line[:_EDGE] in self._every_form or line[-_EDGE:] in self._every_form

    def matches(self, data: bytes) -> list[Span]:
        """Secrets and masks, which may overlap, in order of their starts, the longest first."""
        flat = unbroken(data)
        if not (found := list(self._occurrences(flat))):
            return []
        after = _positions(data, {start + n for start, form in found for n in (1, len(form))})
        spans = []
        for at, form in found:
            start, end, secret = after[at + 1] - 1, after[at + len(form)], self._owners[form]
            # A short word that is spread over two lines is chance, unless the secret is so too.
            is_chance = end - start > len(form) <= SHORTEST_ENCODED
            if not is_chance or (secret and not secret.value.isprintable()):
                spans.append(Span(start, end, secret))
        return sorted(spans, key=lambda span: (span.start, -span.end))

    def _occurrences(self, flat: bytes) -> Iterator[tuple[int, bytes]]:
        start = -1
        while anchor := self._search(flat, start + 1):
            start = anchor.start()
            forms = self._candidates[flat[start : start + _EDGE]]
            yield from ((start, form) for form in forms if flat.startswith(form, start))

    @cached_property
    def _beginnings(self) -> "_Prefixes":
        return _Prefixes(self._owners)

    @cached_property
    def _endings(self) -> "_Prefixes":
        return _Prefixes(form[::-1] for form in self._owners)

    @cached_property
    def _every_form(self) -> bytes:
        return b"\n".join(self._owners)


def _search_for(anchors: Iterable[bytes]) -> Callable[[bytes, int], Any]:
    import re2

    options = re2_options()
    options.encoding = options.Encoding.LATIN1
    options.max_mem = _MOST_MEMORY_BYTES
    # In order, so that RE2 shares their common beginnings.
    pattern = re2.compile(b"|".join(map(re2.escape, sorted(anchors))), options)
    search: Callable[[bytes, int], Any] = pattern.search
    return search


class _Prefixes:
    def __init__(self, forms: Iterable[bytes]) -> None:
        self._forms = sorted(forms)
        self._longest = max(map(len, self._forms))

    def overlap(self, data: bytes) -> int:
        """The length of the longest suffix of `data` with which some longer form begins."""
        forms, flat = self._forms, unbroken(data)[-self._longest :]
        for start in range(len(flat)):
            ending = flat[start:]
            index = bisect_right(forms, ending)
            if index < len(forms) and forms[index].startswith(ending):
                return _positions(data[::-1], [len(ending)])[len(ending)]
        return 0


def _positions(data: bytes, counts: Iterable[int]) -> dict[int, int]:
    """For each count, the position just after that many bytes that are not line breaks."""
    positions, position, passed = {}, 0, 0
    for count in sorted(counts):
        missing = count - passed
        while missing:
            start, position = position, position + missing
            missing = data.count(b"\n", start, position) + data.count(b"\r", start, position)
        positions[count], passed = position, count
    return positions


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in spans:
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=span.end)
    return merged


def _is_of_a_mask(span: Span, masks: list[Span]) -> bool:
    """Whether it begins or ends inside one."""
    for edge in (span.start, span.end):
        index = bisect_right(masks, edge, key=lambda mask: mask.end)
        if index < len(masks) and masks[index].start < edge:
            return True
    return False
