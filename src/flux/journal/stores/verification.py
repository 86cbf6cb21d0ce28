"""Checks a store, or one session, against its seals. Memory does not grow with the store."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from flux.journal.records import Opened, Resumed
from flux.journal.store import Unverified
from flux.journal.stores import chain, index, ledger
from flux.journal.stores.serialization import Damaged
from flux.journal.stores.tables import Tables

_MOST_PROBLEMS = 20
_DELETED = """EXISTS (SELECT 1 FROM ledger AS later
    WHERE later.kind = 'deleted' AND later.session = {0}.session AND later.position > {0}.{1})"""
_REMOVED = f"""SELECT session, run FROM ledger
WHERE position >= ? AND position < ? AND {{}} AND kind = 'run' AND NOT EXISTS (
    SELECT 1 FROM runs
    WHERE runs.session = ledger.session AND runs.run = ledger.run AND entry = ledger.position
) AND NOT {_DELETED.format("ledger", "position")} LIMIT {_MOST_PROBLEMS}"""
_PUT_BACK = f"""SELECT session, run FROM runs
WHERE {{}} AND {_DELETED.format("runs", "entry")} LIMIT {_MOST_PROBLEMS}"""
_INDEXED = """SELECT DISTINCT run, kind, term FROM ({}) AS found
WHERE run IN (SELECT id FROM runs WHERE unsealed = 0)"""


class Verdict(Struct):
    """What a check of the seals found."""

    problems: list[str] = []  # For each run, the first thing that is wrong with it.
    runs: int = 0
    records: int = 0
    unsealed: int = 0  # How many of the records are older than the seals.

    def report(self, problem: str) -> None:
        if len(self.problems) < _MOST_PROBLEMS and problem not in self.problems:
            self.problems.append(problem)


def verify(tables: Tables, session: str | None) -> Verdict:
    """Call it in a transaction that sees one state of the store."""
    verdict, index_sum, since = Verdict(), 0, None
    only, values = ("true", []) if session is None else ("session = ?", [session])
    query = f"SELECT {chain.HEAD} FROM runs WHERE {only} ORDER BY session, run"
    for row in tables.stream(query, *values):
        with _reporting(verdict):
            head = chain.Head.of(row, tables.keys)
            if session is not None and head.info.run == 1:
                since = head.entry  # What the ledger had before the session began is not about it.
            index_sum += _check_run(tables, head, verdict)
    for shard in range(ledger.SHARDS) if session is None else [ledger.shard_of(session)]:
        for name, run in tables.rows(_REMOVED.format(only), *ledger.bounds(shard), *values):
            verdict.report(f"session {name}, run {run}: the whole run was removed")
        with _reporting(verdict):
            if problem := ledger.first_problem(tables, shard, since):
                verdict.report(f"part {shard} of the ledger of runs: {problem}")
    for name, run in tables.rows(_PUT_BACK.format(only), *values):
        verdict.report(f"session {name}, run {run}: the run was deleted, and has been put back")
    if session is None and not verdict.problems:
        rows = tables.stream(_INDEXED.format(tables.index))
        if sum(map(hash, rows)) != index_sum:  # Python salts the hashes anew in each process.
            verdict.report("the search index differs from the records, so a search may be wrong")
    return verdict


@contextmanager
def _reporting(verdict: Verdict) -> Iterator[None]:
    try:
        yield
    except Unverified as error:
        verdict.report(str(error))


def _check_run(tables: Tables, head: chain.Head, verdict: Verdict) -> int:
    """Gives the sum of the hashes of the rows that the run should have in the search index."""
    info, count = head.info, 0
    terms: set[tuple[str, str]] = set()
    seen: set[index.Term] = set()
    try:
        for record in chain.records(tables, head):
            count += 1
            if isinstance(record, Opened | Resumed):
                info, seen = info.after(Resumed("", record.workspace)), set()
            for term in index.terms_of(record):
                if term not in seen:
                    seen.add(term)
                    terms.add((term[0], index.name_of(*term, info)))
            if isinstance(record, index.WITH_TEXT) and (text := index.text_of(record, info)):
                terms.add(("text", text.casefold()))
    except Damaged as error:
        raise chain.Tampered(info, f"record {count + 1} is damaged: {error}") from None
    verdict.runs += 1
    verdict.records += count
    verdict.unsealed += head.unsealed
    rows = {(head.row, kind, tables.storable(term)) for kind, term in terms}
    return 0 if head.unsealed else sum(map(hash, rows))
