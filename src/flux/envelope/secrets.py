"""Registered secrets, and their removal from every value before it is bound, stored or shown."""

from collections.abc import Iterator

from ahocorasick_rs import AhoCorasick, Implementation

from flux.exceptions import ConfigurationError
from flux.values import Json

SHORTEST = 4


def mask(name: str) -> str:
    return f"[redacted:{name}]"


class Secrets:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._finder: AhoCorasick | None = None

    def register(self, name: str, value: str) -> None:
        if len(value) < SHORTEST:
            raise ConfigurationError(
                f"the secret {name} is shorter than {SHORTEST} characters, and masking it would"
                " garble ordinary text"
            )
        self._names.setdefault(value, name)
        self._finder = None

    def value_of(self, name: str) -> str | None:
        """Only for sending it where the user has said that it may go."""
        return next((value for value, known in self._names.items() if known == name), None)

    def redact_cut(self, head: str, tail: str) -> tuple[str, str]:
        """The text on either side of a cut, without any part of a secret that lay across it."""
        return self._masked(head[: self.settled(head)]), self._masked(tail)

    def redact(self, value: Json) -> Json:
        if not self._names:
            return value
        if isinstance(value, str):
            return self._masked(value)
        if isinstance(value, list):
            return [self.redact(item) for item in value]
        if isinstance(value, dict):
            return {self._masked(key): self.redact(item) for key, item in value.items()}
        return value

    def masked_over(self, before: bytes, after: bytes) -> str | None:
        """The name of a secret that a change to a file would replace with its mask."""
        for value, name in self._names.items():
            secret, masked = value.encode(), mask(name).encode()
            if after.count(masked) > before.count(masked) and before.count(secret) > after.count(
                secret
            ):
                return name
        return None

    def settled(self, text: str) -> int:
        """How much of a stream's text can be shown now: the rest may be the start of a secret."""
        longest = max(map(len, self._names), default=0)
        tails = range(max(0, len(text) - longest + 1), len(text))
        cut = next(
            (at for at in tails if any(secret.startswith(text[at:]) for secret in self._names)),
            len(text),
        )
        return min([cut, *(start for start, end, _ in self._spans(text) if start < cut < end)])

    def _masked(self, text: str) -> str:
        pieces, position = [], 0
        for start, end, name in self._spans(text):
            pieces += [text[position:start], mask(name)]
            position = end
        return "".join([*pieces, text[position:]]) if pieces else text

    def _spans(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Where the secrets are, in order. Those that overlap are one span."""
        if not self._names:
            return
        if self._finder is None:
            self._finder = AhoCorasick(list(self._names), implementation=Implementation.DFA)
        found = self._finder.find_matches_as_indexes(text, overlapping=True)
        first = last = 0
        name = ""
        for start, end in sorted(((s, e) for _, s, e in found), key=lambda at: (at[0], -at[1])):
            if start >= last:
                if name:
                    yield first, last, name
                first, name = start, self._names[text[start:end]]
            last = max(last, end)
        if name:
            yield first, last, name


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
