"""Registered secrets, and their removal from every value before it is bound, stored or shown.

Text is redacted before it is cut, or else by `redact_cut`. Redacting twice changes nothing.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

from flux.exceptions import ConfigurationError, RunError
from flux.journal.saved import Reference
from flux.regexes import lazy_regex
from flux.secrets.forms import forms_of, to_bytes, to_str, unbroken
from flux.secrets.matcher import Matcher, Secret, Span, mask
from flux.values import Json, hash_bytes, lines

SHORTEST = 4

_SHORT, _MOST_REMEMBERED, _MOST_CONSTANTS = 40, 500, 8
_BROKEN_CHARACTER = "\ufffd"
_NUMBER = lazy_regex(r"-?\d+(\.\d+)?", re.ASCII)
_WITHIN_A_LINE = lazy_regex(rb"[^\r\n]+")
_BREAK = lazy_regex(rb"[\r\n]+")
_MASK_OPENING = mask("").removesuffix("]").encode()


class Secrets:
    """The registered secrets. A value is masked under the first name that it was given."""

    def __init__(self) -> None:
        self._secrets: dict[str, Secret] = {}
        self._first_values: dict[str, str | None] = {}
        self._numbers: dict[float, str] = {}
        self._clean: set[str] = set()
        """Short texts that were found to hold no secret. Keys and names come again and again."""
        self._constants: dict[str, str] = {}
        """What `redact_constant` has given since the last secret was registered."""

    def register(self, name: str, value: str, *, is_value: bool = True) -> None:
        """Add a secret. Without `is_value` it is only masked, and `value_of` never gives it."""
        if not isinstance(value, str):
            raise ConfigurationError(f"the secret {name} must be text, not {type(value).__name__}")
        if len(value) - value.count("\n") - value.count("\r") < SHORTEST:
            raise ConfigurationError(
                f"the secret {name} is shorter than {SHORTEST} characters, and masking it would"
                " garble ordinary text"
            )
        if self._first_values.get(name) is None:
            self._first_values[name] = value if is_value else None
        if value not in self._secrets:
            self._secrets[value] = Secret(name, value)
            vars(self).pop("_matcher", None)
            self._clean.clear()
            self._constants = {}
            if (number := _as_number(value)) is not None:
                self._numbers.setdefault(number, name)

    def register_all(self, values: Mapping[str, str]) -> None:
        if not isinstance(values, Mapping):
            kind = type(values).__name__
            raise ConfigurationError(f'secrets takes {{"NAME": "value"}}, not a {kind}')
        for name, value in values.items():
            self.register(name, value)

    def value_of(self, name: str) -> str | None:
        """The raw value. Use it only to send the secret where the user has allowed."""
        return self._first_values.get(name)

    def redact(self, value: Json) -> Json:
        if value is None or not self._secrets:
            return value
        if isinstance(value, str):
            return value if value in self._clean else self._redact_text(value)
        if isinstance(value, dict):
            clean, redact = self._clean, self.redact
            return {
                key if key in clean else redact(key): (
                    it if it is None or (type(it) is str and it in clean) else redact(it)
                )
                for key, it in value.items()
            }
        if isinstance(value, list):
            return list(map(self.redact, value)) if value else []
        if self._numbers and isinstance(value, int | float) and value in self._numbers:
            return mask(self._numbers[value])
        return value

    def redact_constant(self, text: str) -> str:
        """For a long text that every run repeats and no user wrote, such as the catalogue."""
        known = self._constants
        if (redacted := known.get(text)) is None:
            if len(known) >= _MOST_CONSTANTS:
                known.clear()
            redacted = known[text] = self.redact(text)
        return redacted

    def redact_lines(self, text: str) -> list[str]:
        """The redacted lines. A secret leaves a mask on each of its lines, so numbers stay."""
        return lines(self._masked(text, _a_mask_a_line) if self._secrets else text)

    def may_run_over(self, line: str) -> bool:
        """Whether a line needs its neighbours to be redacted, as far as a quick look can tell."""
        return bool(self._secrets) and self._matcher.may_run_over(to_bytes(line))

    def redact_cut(self, head: str, tail: str) -> tuple[str, str]:
        """The text on either side of a cut, without any part of a secret that lay across it."""
        if not self._secrets:
            return head, tail
        return self._before_cut(head), self._after_cut(tail)

    def settled(self, text: str) -> int:
        """How much of a stream's text can be shown now: the rest may be the start of a secret."""
        if not self._secrets:
            return len(text)
        data = to_bytes(text)
        return len(to_str(data[: self._matcher.safe_length(data)]))

    def masked_in(self, text: str) -> str | None:
        """The name of a secret whose mask the text holds."""
        return next((name for name in self._first_values if mask(name) in text), None)

    def masked_over(self, before: bytes, after: bytes) -> str | None:
        """The name of a secret that a change to a file would replace with a mask."""
        if not self._secrets or _MASK_OPENING not in after:
            return None
        if not _masked_lines(after) - _masked_lines(before):
            return None
        return next((secret.name for secret in self._held(before) - self._held(after)), None)

    def cut_out(self, data: bytes) -> tuple[bytes, tuple[Reference, ...]]:
        """A file's bytes without its secrets, and the references that `fill_in` needs."""
        kept, references, position = bytearray(), [], 0
        # The matches are in the order of their starts, and may overlap.
        for start, end, secret in self._matcher.matches(data) if self._secrets else ():
            if secret is None or end <= position:
                continue
            kept += data[position:start]
            found = _BREAK.finditer(data[max(start, position) : end])
            breaks = tuple((each.start(), each[0].decode()) for each in found)
            form, skip = _label(unbroken(data[start:end])), len(unbroken(data[start:position]))
            references.append(Reference(len(kept), secret.name, form, skip, breaks))
            position = end
        return bytes(kept) + data[position:], tuple(references)

    def fill_in(self, kept: bytes, references: Sequence[Reference]) -> bytes:
        """The file, with its secrets spelt and wrapped as before. An unknown one is a RunError."""
        if not references:
            return kept
        forms = {_label(form): form for value in self._secrets for form in forms_of(value)}
        data, position = bytearray(), 0
        for reference in references:
            if reference.form not in forms:
                raise RunError(
                    f"it held the secret {reference.name}, whose value then is not known now,"
                    " and this machine did not keep it"
                )
            spelt = bytearray(forms[reference.form][reference.skip :])
            for offset, line_break in reference.breaks:
                spelt[offset:offset] = line_break.encode()
            data += kept[position : reference.at] + spelt
            position = reference.at
        return bytes(data) + kept[position:]

    @cached_property
    def _matcher(self) -> Matcher:
        return _matcher_of(tuple(self._secrets.values()))

    def _redact_text(self, text: str) -> str:
        is_too_short = len(text) < self._matcher.shortest and text.isascii()
        masked = text if is_too_short else self._masked(text, _one_mask)
        if masked is text and len(text) <= _SHORT:
            if len(self._clean) >= _MOST_REMEMBERED:
                self._clean.clear()
            self._clean.add(text)
        return masked

    def _masked(self, text: str, cover: Callable[[bytes, Secret], bytes]) -> str:
        data = to_bytes(text)
        spans = self._matcher.spans(data)
        return to_str(_replaced(data, spans, cover)) if spans else text

    def _before_cut(self, head: str) -> str:
        data = to_bytes(head.rstrip(_BROKEN_CHARACTER))
        cut = self._matcher.partial_start(data)
        if cut == len(data):
            return self._masked(head, _one_mask)
        spans = [span for span in self._matcher.spans(data) if span.start < cut]
        return to_str(_replaced(data[:cut], spans, _one_mask))

    def _after_cut(self, tail: str) -> str:
        data = to_bytes(tail.lstrip(_BROKEN_CHARACTER))
        cut = self._matcher.partial_end(data)
        if not cut:
            return self._masked(tail, _one_mask)
        spans = [span for span in self._matcher.spans(data) if span.end > cut]
        return to_str(_replaced(data, spans, _one_mask, position=cut))

    def _held(self, content: bytes) -> Counter[Secret]:
        """How many bytes of each secret a file shows to someone who reads it as text."""
        data = content.decode(errors="replace").encode()
        held: Counter[Secret] = Counter()
        for start, end, secret in self._matcher.spans(data):
            assert secret
            held[secret] += len(unbroken(data[start:end]))
        return held


class SecretStream:
    """Redacts text that arrives in pieces, wherever the pieces are cut."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = ""

    def feed(self, piece: str) -> str:
        text = self._held + piece
        cut = self._secrets.settled(text)
        self._held = text[cut:]
        return str(self._secrets.redact(text[:cut]))

    def finish(self) -> str:
        rest, self._held = self._held, ""
        return str(self._secrets.redact(rest))


@lru_cache(maxsize=4)
def _matcher_of(secrets: tuple[Secret, ...]) -> Matcher:
    """An automaton is large and never changes, so runs with the same secrets share one."""
    return Matcher({form: each for each in reversed(secrets) for form in forms_of(each.value)})


def _replaced(
    data: bytes, spans: Iterable[Span], cover: Callable[[bytes, Secret], bytes], position: int = 0
) -> bytes:
    """`data` from `position` on, with what `cover` makes of each span in its place."""
    pieces = []
    for start, end, secret in spans:
        assert secret
        pieces += [data[position:start], cover(data[start:end], secret)]
        position = end
    return b"".join([*pieces, data[position:]])


def _one_mask(found: bytes, secret: Secret) -> bytes:
    return to_bytes(mask(secret.name))


def _a_mask_a_line(found: bytes, secret: Secret) -> bytes:
    return _WITHIN_A_LINE.sub(lambda part: _one_mask(part[0], secret), found)


def _label(form: bytes) -> str:
    return hash_bytes(form)[:8]


def _masked_lines(content: bytes) -> Counter[bytes]:
    return Counter(line for line in content.splitlines() if _MASK_OPENING in line)


def _as_number(value: str) -> float | None:
    """The JSON number that a secret is, unless it would be a short one, as 0001 would."""
    if found := _NUMBER.fullmatch(value):
        with suppress(ValueError):  # Python refuses an integer of thousands of digits.
            number = float(value) if found[1] else int(value)
            return number if len(str(number).removesuffix(".0")) >= SHORTEST else None
    return None
