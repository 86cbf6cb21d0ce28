"""Suggestions for misspelt names, at a cost that does not grow with the number of mistakes."""

from collections.abc import Callable, Collection
from typing import TypeAlias

from flux.values import suggestion

Suggest: TypeAlias = Callable[[str, Collection[str]], str]

_COMPARISONS = 6_000
_GLANCES = 500_000
_LONGEST_NAME = 64
_LIKENESS_OF_A_TYPO = 0.75


class Speller:
    """Suggests as `suggestion` does until its allowance is spent, and from then on nothing."""

    def __init__(self) -> None:
        self._allowance, self._glances = _COMPARISONS, _GLANCES

    def suggest(self, word: str, known: Collection[str]) -> str:
        if self._allowance <= 0 or len(word) > _LONGEST_NAME:
            return ""
        self._allowance -= len(known)
        return suggestion(word, known)

    def suggest_for_typo(self, word: str, known: Collection[str]) -> str:
        """As `suggest`, for a word that may be meant as it is: a name must be a slip away."""
        if self._glances <= 0 or not 3 <= len(word) <= _LONGEST_NAME:
            return ""
        self._glances -= len(known)
        letters = set(word.lower())
        near = [
            name
            for name in known
            if abs(len(name) - len(word)) <= 1 and len(letters ^ set(name.lower())) <= 2
        ]
        self._glances -= len(near) * _GLANCES // _COMPARISONS
        return suggestion(word, near, _LIKENESS_OF_A_TYPO) if near else ""
