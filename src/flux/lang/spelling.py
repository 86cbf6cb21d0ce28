"""Suggestions for misspelt names, at a cost that does not grow with the number of mistakes."""

from collections.abc import Callable, Collection
from typing import TypeAlias

from flux.values import suggestion

Suggest: TypeAlias = Callable[[str, Collection[str]], str]

_COMPARISONS = 6_000
_LONGEST_NAME = 64


class Speller:
    """Suggests as `suggestion` does until its allowance is spent, and from then on nothing."""

    def __init__(self) -> None:
        self._allowance = _COMPARISONS

    def suggest(self, word: str, known: Collection[str]) -> str:
        if self._allowance <= 0 or len(word) > _LONGEST_NAME:
            return ""
        self._allowance -= len(known)
        return suggestion(word, known)
