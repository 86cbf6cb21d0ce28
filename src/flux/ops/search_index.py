"""Ranks the sections of Markdown documents by BM25, in memory. A query is only ever words."""

import re
import sqlite3
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, pairwise
from threading import Lock
from typing import NamedTuple
from unicodedata import normalize

from markdown_it import MarkdownIt

from flux.values import Object

_LONGEST_TEXT = 4000
_LONGEST_TITLE = 200
_MOST_TERMS = 1000  # The time grows with their square.
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(?=[\w#-]).*?\n(---|\.\.\.)[ \t]*(\n|\Z)", re.DOTALL)
# Chinese, Japanese and Korean set no space at a word's end. So each character is indexed as a word,
# and a query asks for each pair of neighbours.
_CJK = "\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
_UNSPACED = re.compile(f"[{_CJK}]+")
_WORD = re.compile(rf"[^\W_{_CJK}]+")
_CREATE = """
    CREATE VIRTUAL TABLE sections
    USING fts5(title, text, above, content = '', tokenize = 'porter unicode61')
"""
_INSERT = "INSERT INTO sections (rowid, title, text, above) VALUES (?, ?, ?, ?)"
# A word counts thrice in a section's own heading, and once in its text or a heading above it.
_BEST = """
    SELECT rowid, -bm25(sections, 3, 1, 1) AS score
    FROM sections WHERE sections MATCH ? ORDER BY score DESC, rowid LIMIT ?
"""
_index_lock = Lock()


class Document(NamedTuple):
    source: str
    path: str
    text: str


def best_sections(documents: tuple[Document, ...], query: str, limit: int) -> list[Object]:
    """The sections that best match any of the query's words. It is thread-safe."""
    words = islice(dict.fromkeys(_terms(query)), _MOST_TERMS)
    if not (terms := " OR ".join(f'"{word}"' for word in words)):
        return []
    with _index_lock:
        index, hits = _index(documents)
        return [hits[row] | {"score": score} for row, score in index.execute(_BEST, (terms, limit))]


def _terms(query: str) -> Iterator[str]:
    query = normalize("NFKC", query).lower()
    yield from _WORD.findall(query)
    for run in _UNSPACED.findall(query):
        yield from map(" ".join, pairwise(run)) if len(run) > 1 else run


def _spaced(text: str) -> str:
    return _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", normalize("NFKC", text))


@lru_cache(maxsize=8)
def _index(documents: tuple[Document, ...]) -> tuple[sqlite3.Connection, list[Object]]:
    """The index, and what to give for each of its rows."""
    index = sqlite3.connect(":memory:", check_same_thread=False)
    parser = MarkdownIt().disable("inline")
    hits: list[Object] = []
    pieces = (
        (document.source, document.path, title[:_LONGEST_TITLE], piece, above)
        for document in documents
        for title, text, above in _sections(parser, document)
        for piece in _pieces(text)
    )
    with index:
        index.execute(_CREATE)
        for row, (source, path, title, text, above) in enumerate(pieces):
            index.execute(_INSERT, (row, *map(_spaced, (title, text, above))))
            hits.append({"source": source, "path": path, "title": title, "text": text})
    return index, hits


def _sections(parser: MarkdownIt, document: Document) -> Iterator[tuple[str, str, str]]:
    """Each one's title, its text, and the headings above it."""
    text = _FRONT_MATTER.sub("", re.sub(r"\r\n?", "\n", document.text))
    lines, tokens = text.split("\n"), parser.parse(text)
    title, above, start = document.path.rpartition("/")[2].rsplit(".", 1)[0], "", 0
    headings: dict[str, str] = {}
    for position, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            yield title, "\n".join(lines[start : token.map[0]]), above
            headings = {tag: heading for tag, heading in headings.items() if tag < token.tag}
            title, above = tokens[position + 1].content, " ".join(headings.values())
            headings[token.tag], start = title[:_LONGEST_TITLE], token.map[1]
    yield title, "\n".join(lines[start:]), above


def _pieces(text: str) -> Iterator[str]:
    """A long text is cut between paragraphs, or failing that, between lines or words."""
    start = 0
    while start < len(text):
        end = start + _LONGEST_TEXT
        if end < len(text):
            cuts = (text.rfind(gap, start + _LONGEST_TEXT // 2, end) for gap in ("\n\n", "\n", " "))
            end = next((cut for cut in cuts if cut > 0), end)
        if piece := text[start:end].strip():
            yield piece
        start = end
