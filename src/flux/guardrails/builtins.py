"""Ready-made input guardrails. Each takes time in proportion to the text, whatever the text."""

import re
from collections.abc import Iterable
from typing import Any

from flux.exceptions import UserError
from flux.guardrails.base import GuardrailResult, InputGuardrail

__all__ = ["LengthGuardrail", "PIIGuardrail", "ProfanityGuardrail"]

_PROFANITY = (
    *("asshole", "bastard", "bitch", "bullshit", "cunt", "damn"),
    *("fuck", "fucked", "fucker", "fucking", "motherfucker", "shit", "shitty"),
)
_PII = {
    "email": r"[\w%+-]@(?:[\w-]++\.)+?[^\W\d_]{2}",
    "phone": (
        r"(?<![\w.])(?:1[ .-]?)?(?:\(\d{3}\)|\d{3})[ .-]?\d{3}[ .-]?\d{4}\b"
        r"|(?<!\w)\+\d(?:[ ().-]{0,2}\d){7,14}\b"
    ),
    "ssn": r"\b\d{3}-\d{2}-\d{4}\b",
}


class LengthGuardrail(InputGuardrail):
    name = "length_guardrail"

    def __init__(self, max_chars: int = 10000) -> None:
        if max_chars < 0:
            raise UserError(f"max_chars cannot be negative, and it is {max_chars}")
        self.max_chars = max_chars

    async def check(self, text: str, context: Any = None) -> GuardrailResult:
        if len(text) <= self.max_chars:
            return GuardrailResult(True)
        message = f"the text has {len(text)} characters, which exceeds {self.max_chars}"
        return GuardrailResult(False, message)


class ProfanityGuardrail(InputGuardrail):
    """Finds whole words or phrases, in any letter case."""

    name = "profanity_guardrail"

    def __init__(self, word_list: Iterable[str] | None = None) -> None:
        if isinstance(word_list, str):
            raise UserError(f"word_list must be a list of words, such as [{word_list!r}]")
        self.word_list = list(_PROFANITY if word_list is None else word_list)

    async def check(self, text: str, context: Any = None) -> GuardrailResult:
        folded = text.casefold()
        for word in filter(None, self.word_list):
            wanted = word.casefold()
            if wanted in folded and re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", folded):
                return GuardrailResult(False, f"the text has the word {word!r}", {"word": word})
        return GuardrailResult(True)


class PIIGuardrail(InputGuardrail):
    """Finds personal data. Its result names the kinds found, and never quotes them."""

    name = "pii_guardrail"

    async def check(self, text: str, context: Any = None) -> GuardrailResult:
        found = [kind for kind, pattern in _PII.items() if re.search(pattern, text)]
        if not found:
            return GuardrailResult(True)
        message = f"the text has personal information (PII): {', '.join(found)}"
        return GuardrailResult(False, message, {"pii_types": found})
