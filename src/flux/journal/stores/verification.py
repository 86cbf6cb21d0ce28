"""Checks a store, or one session, against its seals. Memory does not grow with the store."""

from collections.abc import Callable

from msgspec import Struct

from flux.journal.records import Opened, Resumed
from flux.journal.stores import chain, index, ledger
from flux.journal.stores.keys import Unverified
from flux.journal.stores.serialization import Damaged
from flux.journal.stores.tables import Tables

_MOST_PROBLEMS = 20
_DELETED = """EXISTS (SELECT 1 FROM ledger AS later
    WHERE later.kind = 'deleted' AND later.session = {0}.session AND later.position > {0}.{1})"""
_REMOVED = f"""SELECT session, run FROM ledger WHERE kind = 'run' AND NOT EXISTS (
    SELECT 1 FROM runs
    WHERE runs.session = ledger.session AND runs.run = ledger.run AND entry = ledger.position
) AND NOT {_DELETED.format("ledger", "position")}"""
_PUT_BACK = f"SELECT session, run FROM runs WHERE {_DELETED.format('runs', 'entry')}"


class Verdict(Struct):
    """What a check of the seals found."""

    problems: list[str] = []  # For each run, the first thing that is wrong with it.
    runs: int = 0
    records: int = 0
    unsealed: int = 0  # How many of the records are older than the seals.


def verify(tables: Tables, session: str | None) -> Verdict:
    """Call it in a transaction that sees one state of the store."""
    verdict = Verdict()
    only, values = ("true", []) if session is None else ("session = ?", [session])

    def report(problem: str) -> None:
        if len(verdict.problems) < _MOST_PROBLEMS and problem not in verdict.problems:
            verdict.problems.append(problem)

    def attempt(check: Callable[[], int]) -> int:
        try:
            return check()
        except Unverified as error:
            report(str(error))
            return 0

    def check_run() -> int:
        return _check_run(tables, chain.Head.of(row, tables.keys), verdict)

    def check_ledger() -> int:
        for shard in range(ledger.SHARDS) if session is None else [ledger.shard_of(session)]:
            if problem := ledger.first_problem(tables, shard):
                report(f"part {shard} of the ledger of runs: {problem}")
        return 0

    expected = 0
    query = f"SELECT {chain.HEAD} FROM runs WHERE {only} ORDER BY session, run"
    for row in tables.stream(query, *values):  # noqa: B007
        expected += attempt(check_run)
    for query, what in ((_REMOVED, "was removed"), (_PUT_BACK, "was deleted, and put back")):
        for name, run in tables.rows(f"{query} AND {only} LIMIT {_MOST_PROBLEMS}", *values):
            report(f"session {name}, run {run}: the whole run {what}")
    attempt(check_ledger)
    indexed = tables.stream(
        f"SELECT DISTINCT run, kind, term FROM ({tables.index}) AS found"
        f" WHERE run IN (SELECT id FROM runs WHERE unsealed = 0 AND {only})",
        *values,
    )
    if not verdict.problems and sum(map(hash, indexed)) != expected:
        report("the search index differs from the records, so a search may miss a session")
    return verdict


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
