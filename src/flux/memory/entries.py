"""A memory's entries in SQLite, searched by vector or by word. Its methods block.

Every entry is marked with the embedder that made its vector, and all bear the same mark. Vectors
are cached by namespace, and each search first catches up with what other processes wrote.
"""

import heapq
import sqlite3
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from flux.memory.vectors import Matrix
from flux.ops.full_text import any_word_of, indexable
from flux.sessions.sqlite_file import SQLiteFile

_SCHEMA = """
CREATE TABLE IF NOT EXISTS memory_entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, namespace TEXT NOT NULL, digest BLOB NOT NULL,
    embedder TEXT NOT NULL, content TEXT NOT NULL, metadata BLOB NOT NULL, vector BLOB NOT NULL,
    UNIQUE (namespace, digest)
);
CREATE INDEX IF NOT EXISTS memory_entries_by_namespace ON memory_entries (namespace, id);
CREATE TABLE IF NOT EXISTS memory_clears (namespace TEXT PRIMARY KEY, times INTEGER NOT NULL);
CREATE VIRTUAL TABLE IF NOT EXISTS memory_words USING fts5(text, tokenize = 'porter unicode61');
"""
_INSERT = """
INSERT OR IGNORE INTO memory_entries (namespace, digest, embedder, content, metadata, vector)
VALUES (?, ?, ?, ?, ?, ?)
"""
_OLDEST = "SELECT embedder, content, vector FROM memory_entries ORDER BY id LIMIT 1"
_NEWER = "SELECT id, vector FROM memory_entries WHERE namespace = ? AND id > ? ORDER BY id"
_MATCHING = """
SELECT -bm25(memory_words) AS score, id
FROM memory_words CROSS JOIN memory_entries INDEXED BY memory_entries_by_namespace
WHERE memory_words MATCH ? AND namespace = ? AND id = memory_words.rowid
ORDER BY score DESC, id DESC LIMIT ?
"""
_CLEAR = (
    "DELETE FROM memory_words WHERE rowid IN (SELECT id FROM memory_entries WHERE namespace = ?)",
    "DELETE FROM memory_entries WHERE namespace = ?",
    "INSERT INTO memory_clears VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1",
)
# English words that nearly every text has, so that sharing one is no match.
_STOP_WORDS = """
a about after all also am an and any are as at be because been before but by can could d did do
does don for from get had has have he hello her here hi him his how i if in into is it its just ll
m me my no not of on or our out please re s she should so some t than thanks that the their them
then there these they this those to too up us ve was we were what when where which who why will
with would you your
"""
_IGNORED = frozenset(_STOP_WORDS.split())


class Entry(NamedTuple):
    content: str
    metadata: bytes
    vector: bytes
    """Empty in a memory that has no embedder."""


class Match(NamedTuple):
    content: str
    metadata: bytes
    score: float


class Sample(NamedTuple):
    """A stored text and its vector, by which an embedder can be recognized."""

    mark: str
    content: str
    vector: bytes


class OtherEmbedder(Exception):
    """The entries do not bear the mark that the caller expects."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample


class Entries:
    def __init__(self, path: str) -> None:
        self._file = SQLiteFile(path, "memory", _SCHEMA)
        self._matrices: dict[str, tuple[object, Matrix]] = {}
        """By namespace, each with the version that it holds. The file's lock guards them."""

    def add(self, mark: str, namespace: str, entries: Sequence[Entry]) -> None:
        """Add those that the namespace does not hold already."""
        with self._file.writing() as db:
            _check_mark(db, mark)
            for entry in entries:
                digest = sha256(sha256(entry.metadata).digest() + entry.content.encode()).digest()
                added = db.execute(_INSERT, (namespace, digest, mark, *entry))
                if added.rowcount:
                    row = added.lastrowid, indexable(entry.content)
                    db.execute("INSERT INTO memory_words (rowid, text) VALUES (?, ?)", row)

    def sample(self) -> Sample | None:
        with self._file.reading() as db:
            return _sample(db)

    def nearest(
        self, mark: str, namespaces: Sequence[str], vector: bytes, limit: int
    ) -> list[Match]:
        with self._file.reading() as db:
            _check_mark(db, mark)
            matrices = (self._matrix(db, mark, each) for each in namespaces)
            return _best(db, [hit for it in matrices for hit in it.nearest(vector, limit)], limit)

    def matching(self, namespaces: Sequence[str], query: str, limit: int) -> list[Match]:
        if not (words := any_word_of(query, _IGNORED)):
            return []
        with self._file.reading() as db:
            hits = [hit for it in namespaces for hit in db.execute(_MATCHING, (words, it, limit))]
            return _best(db, hits, limit)

    def clear(self, namespaces: Sequence[str]) -> None:
        with self._file.writing() as db:
            for statement in _CLEAR:
                db.executemany(statement, [(each,) for each in namespaces])
            for each in namespaces:
                self._matrices.pop(each, None)

    def replace_vectors(self, mark: str, vectors: dict[str, bytes]) -> set[str]:
        """Give every entry the vector of its text. If some texts have none, only return those."""
        with self._file.writing() as db:
            rows = db.execute("SELECT id, content FROM memory_entries").fetchall()
            if not (missing := {content for _, content in rows} - vectors.keys()):
                update = "UPDATE memory_entries SET embedder = ?, vector = ? WHERE id = ?"
                db.executemany(update, ((mark, vectors[content], id) for id, content in rows))
            return missing

    def _matrix(self, db: sqlite3.Connection, mark: str, namespace: str) -> Matrix:
        clears = db.execute("SELECT times FROM memory_clears WHERE namespace = ?", [namespace])
        version = mark, clears.fetchone()
        held, matrix = self._matrices.pop(namespace, (version, Matrix()))
        if held != version:
            matrix = Matrix()
        matrix.extend(db.execute(_NEWER, (namespace, matrix.last_id)))
        if matrix.last_id:
            self._matrices[namespace] = version, matrix
        return matrix


def _sample(db: sqlite3.Connection) -> Sample | None:
    row = db.execute(_OLDEST).fetchone()
    return Sample(*row) if row else None


def _check_mark(db: sqlite3.Connection, mark: str) -> None:
    if (sample := _sample(db)) and sample.mark != mark:
        raise OtherEmbedder(sample)


def _best(db: sqlite3.Connection, hits: list[tuple[float, int]], limit: int) -> list[Match]:
    select = "SELECT content, metadata, ? FROM memory_entries WHERE id = ?"
    return [Match(*db.execute(select, hit).fetchone()) for hit in heapq.nlargest(limit, hits)]
