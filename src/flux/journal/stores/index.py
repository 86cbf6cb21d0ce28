"""The search index: a run's operations, the files that it touched, and its prompts and answers.

All of it is derived from the records, and is written in the transaction of the record it is from.
"""

import glob
import posixpath
import sqlite3
from typing import Literal, TypeAlias

from msgspec import Struct

from flux.journal.records import (
    Answered,
    Changed,
    Closed,
    Finished,
    Opened,
    Record,
    Resumed,
    Started,
)
from flux.journal.store import RunInfo
from flux.values import to_text

Term: TypeAlias = tuple[Literal["op", "path", "request"], str]

WITH_TEXT = (Opened, Closed, Answered)
"""The records for which `text_of` may give a text."""

WITH_KEY = "id IN (SELECT run FROM terms WHERE kind = 'request' AND term = {})"
"""A condition on the table `runs`, to be formatted with the placeholder for the key."""

_LONGEST_PATH = 4096
_BY_TERM = "terms JOIN runs ON id = terms.run WHERE kind = '{}' AND ({})"


class Query(Struct, frozen=True):
    """A search for sessions. Each part may match in any run. `op` and `path` take wildcards."""

    text: str | None = None
    op: str | None = None
    path: str | None = None


def terms_of(record: Record) -> list[Term]:
    """A step's operation, and its paths as they are spelt. A refused call touched none.

    Of a record that starts or resumes a run, its request's idempotency key.
    """
    if isinstance(record, Changed):
        return [("path", change.path) for change in record.changes]
    if not isinstance(record, Started | Finished) or record.input is None:
        request = record.request if isinstance(record, Opened | Resumed) else None
        return [("request", request.key)] if request else []
    terms: list[Term] = [("op", record.op)]
    if isinstance(record, Started) and record.changes:
        for change in record.changes:
            terms.append(("path", change.path))
    elif record.input and (isinstance(record, Started) or record.error is None):
        several = record.input.get("paths")
        for path in several if isinstance(several, list) else (record.input.get("path"),):
            if isinstance(path, str) and len(path) <= _LONGEST_PATH:
                terms.append(("path", path))
    return terms


def text_of(record: Record, info: RunInfo) -> str | None:
    """A prompt, a flow's name, a turn's answer or a person's."""
    match record:
        case Opened(mode="flow"):
            return f"{record.entry}\n{posixpath.basename(record.file)}"
        case Opened():
            return record.title
        case Closed() if info.mode == "turn" and record.result is not None:
            return to_text(record.result)
        case Answered():
            return to_text(record.value)
    return None


def add(db: sqlite3.Connection, row: int, info: RunInfo, record: Record, terms: list[Term]) -> None:
    for kind, term in terms:
        db.execute(
            "INSERT OR IGNORE INTO terms VALUES (?, ?, ?)", (kind, name_of(kind, term, info), row)
        )
    if text := text_of(record, info):
        db.execute("INSERT INTO texts VALUES (?, ?)", (row, text.casefold()))


def search(db: sqlite3.Connection, query: Query) -> set[str]:
    """The ids of the sessions that meet the whole query."""
    sources: list[str] = []
    values: list[str] = []
    if query.text:
        sources.append("texts JOIN runs ON id = texts.run WHERE instr(text, ?)")
        values.append(query.text.casefold())
    if query.op:
        sources.append(_BY_TERM.format("op", "term GLOB ?"))
        values.append(query.op.replace("[!", "[^"))
    if query.path:
        name = "workspace || '/' || term" if posixpath.isabs(query.path) else "term"
        patterns = [p.replace("[!", "[^") for p in patterns_of(posixpath.normpath(query.path))]
        sources.append(_BY_TERM.format("path", " OR ".join([f"{name} GLOB ?"] * len(patterns))))
        values += patterns
    sql = " INTERSECT ".join(f"SELECT session FROM {source}" for source in sources or ["runs"])
    return {session for (session,) in db.execute(sql, values)}


def name_of(kind: str, term: str, info: RunInfo) -> str:
    """The term as it is kept: a path in its plain form."""
    return posixpath.normpath(term).removeprefix(f"{info.workspace}/") if kind == "path" else term


def patterns_of(path: str) -> list[str]:
    """The path as a name and as a glob, in which `**/` may be no folder, and all that is under."""
    if path in (".", "/"):
        return ["*"]
    readings = dict.fromkeys([glob.escape(path), path, path.replace("**/", "")])
    return [reading + below for reading in readings for below in ("", "/*")]
