"""Ranks the sections of Markdown documents by BM25, in memory. A query is only ever words."""

import re
import sqlite3
from collections.abc import Iterator
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

from markdown_it import MarkdownIt

from flux.ops.full_text import any_word_of, indexable
from flux.values import Object

_LONGEST_TEXT = 4000
_LONGEST_TITLE = 200
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(?=[\w#-]).*?\n(---|\.\.\.)[ \t]*(\n|\Z)", re.DOTALL)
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
    if not (terms := any_word_of(query)):
        return []
    with _index_lock:
        index, hits = _index(documents)
        return [hits[row] | {"score": score} for row, score in index.execute(_BEST, (terms, limit))]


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
            index.execute(_INSERT, (row, *map(indexable, (title, text, above))))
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
