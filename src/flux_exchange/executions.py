"""The record of each invocation. It names who called what, and holds no input and no result.

The exception is the answer to a call with an idempotency key, which is kept sealed for a day. The
key itself is kept for good, even once its execution is pruned, so a repeat is never sent.
"""

import msgspec
from msgspec import Struct
from sqlalchemy import bindparam, select

from flux.journal.records import now_ms
from flux.values import Object
from flux_exchange.principals import Principal
from flux_exchange.problems import Problem, refusal
from flux_exchange.storage.database import Transaction
from flux_exchange.storage.tables import executions
from flux_exchange.storage.vault import Vault

_DAY_MS = 24 * 60 * 60 * 1000
KEPT_MS = _DAY_MS
PRUNED = "pruned"
"""The outcome of a row that is kept only for its key, and is no longer listed."""

_c = executions.c
_INSERT = executions.insert().returning(_c.id)
_UPDATE = executions.update().where(_c.id == bindparam("execution"))
_BY_KEY = select(executions).filter_by(
    tenant=bindparam("tenant"), principal=bindparam("principal"), key=bindparam("key")
)


class Attempt(Struct, frozen=True):
    by: Principal
    operation: str
    key: str | None = None
    input_mac: str | None = None
    """Distinguishes a repeat from a different call under the same key."""


class Ending(Struct, frozen=True):
    outcome: str
    answer: Object | Problem
    """What the caller gets."""
    status: int | None = None
    """The vendor's HTTP status."""

    @classmethod
    def answered(
        cls, operation: str, content: str, is_error: bool, status: int | None = None
    ) -> "Ending":
        result = {"operation": operation, "content": content, "view": None, "is_error": is_error}
        return cls("answered", result, status)

    @classmethod
    def of(cls, problem: Problem) -> "Ending":
        fields = problem.fields
        other = "unknown_connection" if "label" in fields else "unavailable"
        return cls(fields.get("refusal") or fields.get("code") or other, problem)


def record(db: Transaction, attempt: Attempt, label: str | None, outcome: str = "started") -> int:
    row = {
        "tenant": attempt.by.tenant,
        "principal": str(attempt.by),
        "operation": attempt.operation,
        "connection": label,
        "key": attempt.key,
        "input_mac": attempt.input_mac,
        "outcome": outcome,
        "at_ms": now_ms(),
    }
    return int(db.execute(_INSERT, row).scalar_one())


def record_refusal(db: Transaction, attempt: Attempt, label: str | None, problem: Problem) -> None:
    """It does not use up the key."""
    record(db, Attempt(attempt.by, attempt.operation), label, Ending.of(problem).outcome)


def finish(
    db: Transaction, vault: Vault, id: int, attempt: Attempt, ending: Ending, took_ms: int
) -> None:
    row: Object = {"outcome": ending.outcome, "status": ending.status, "took_ms": took_ms}
    answer = ending.answer
    if isinstance(answer, Problem) and answer.fields.get("sent") != "maybe":
        row |= {"key": None, "input_mac": None}
    elif attempt.key:
        stored = (answer.status, answer.fields) if isinstance(answer, Problem) else (200, answer)
        row["sealed"] = vault.seal(msgspec.json.encode(stored), f"executions/{id}")
    db.execute(_UPDATE, row | {"execution": id})


def first_answer(db: Transaction, vault: Vault, attempt: Attempt) -> Object | Problem | None:
    """What an earlier call under its key got, if there was one. That call is not under way."""
    owner = {"tenant": attempt.by.tenant, "principal": str(attempt.by)}
    first = db.execute(_BY_KEY, owner | {"key": attempt.key}).first()
    if first is None:
        return None
    if first.input_mac != attempt.input_mac:
        problem = refusal("refused", attempt.operation, "that key was used for a different call")
        record_refusal(db, attempt, None, problem)
        return problem
    record(db, Attempt(attempt.by, attempt.operation), first.connection, "repeated")
    if first.outcome in ("started", "interrupted"):
        return refusal("transport", attempt.operation, "the first call under that key was cut off")
    if first.sealed is None or first.at_ms < now_ms() - KEPT_MS:
        return refusal("transport", attempt.operation, "the result under that key has expired")
    stored = vault.open(first.sealed, f"executions/{first.id}")
    status, fields = msgspec.json.decode(stored, type=tuple[int, Object])
    return fields if status == 200 else Problem(status, **fields)


def mark_interrupted(db: Transaction) -> None:
    db.execute(executions.update().filter_by(outcome="started").values(outcome="interrupted"))


def forget_results(db: Transaction) -> None:
    expired = _c.sealed.is_not(None), _c.at_ms < now_ms() - KEPT_MS
    db.execute(executions.update().where(*expired).values(sealed=None))


def prune(db: Transaction, days: int) -> None:
    """Remove the executions that are older than that, leaving only who has used which key."""
    old = _c.at_ms < now_ms() - days * _DAY_MS, _c.outcome.not_in(("started", PRUNED))
    db.execute(executions.delete().where(*old, _c.key.is_(None)))
    blank = dict.fromkeys(("connection", "status", "took_ms", "sealed"))
    db.execute(executions.update().where(*old).values(outcome=PRUNED, operation="", **blank))
