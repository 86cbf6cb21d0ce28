"""Suggestions for misspelt names, at a cost that does not grow with the number of mistakes."""

from collections.abc import Callable, Collection
from typing import TypeAlias

from flux.values import suggestion

Suggest: TypeAlias = Callable[[str, Collection[str]], str]

_COMPARISONS = 6_000
_QUICK_CHECKS = 500_000
_LONGEST_NAME = 64
_LIKENESS_OF_A_TYPO = 0.75


class Suggester:
    """Makes "did you mean" hints until its budget of comparisons is spent, and then none."""

    def __init__(self) -> None:
        self._comparisons, self._quick_checks = _COMPARISONS, _QUICK_CHECKS

    def suggest(self, word: str, known: Collection[str]) -> str:
        if self._comparisons <= 0 or len(word) > _LONGEST_NAME:
            return ""
        self._comparisons -= len(known)
        return suggestion(word, known)

    def suggest_for_typo(self, word: str, known: Collection[str]) -> str:
        """As `suggest`, for a word that may be intended: only a very close name is offered."""
        if self._quick_checks <= 0 or not 3 <= len(word) <= _LONGEST_NAME:
            return ""
        self._quick_checks -= len(known)
        letters = set(word.lower())
        near = [
            name
            for name in known
            if abs(len(name) - len(word)) <= 1 and len(letters ^ set(name.lower())) <= 2
        ]
        self._quick_checks -= len(near) * _QUICK_CHECKS // _COMPARISONS
        return suggestion(word, near, _LIKENESS_OF_A_TYPO) if near else ""
