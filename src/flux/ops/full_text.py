"""Text and queries for SQLite's FTS5. A query is only ever words, never FTS5's syntax."""

import re
from collections.abc import Container, Iterator
from itertools import islice, pairwise
from unicodedata import normalize

_MOST_TERMS = 1000  # The time grows with their square.
# Chinese, Japanese and Korean set no space at a word's end. So each character is indexed as a word,
# and a query asks for each pair of neighbours.
_CJK = "\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED = re.compile(f"[{_CJK}]+")
_WORD = re.compile(rf"[^\W_{_CJK}]+")


def any_word_of(query: str, ignoring: Container[str] = ()) -> str:
    """A MATCH expression for any of the query's words. It is empty if there are none."""
    words = dict.fromkeys(word for word in _terms(query) if word not in ignoring)
    return " OR ".join(f'"{word}"' for word in islice(words, _MOST_TERMS))


def indexable(text: str) -> str:
    """The text in the form that `any_word_of` matches."""
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", normalize("NFKC", text))


def _terms(query: str) -> Iterator[str]:
    query = normalize("NFKC", query).lower()
    yield from _WORD.findall(query)
    for run in _UNSPACED.findall(query):
        yield from map(" ".join, pairwise(run)) if len(run) > 1 else run
