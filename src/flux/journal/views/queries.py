"""Queries over records: usage, evidence, pending requests, undone runs and sessions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

import msgspec

from flux.changes import FileChange
from flux.exceptions import UserError
from flux.journal.records import (
    ENDED,
    MODEL_CALL,
    Approval,
    Asked,
    Changed,
    Doubt,
    Executed,
    Finished,
    Opened,
    Question,
    Receipt,
    Record,
    Started,
    Status,
    copied_count,
)
from flux.journal.store import RunInfo, Store
from flux.journal.views.irreversible import why_irreversible
from flux.media import without_data
from flux.values import Object

OBSERVE = "observe"
RECORD_KINDS = (MODEL_CALL, *(str(kind.__struct_config__.tag) for kind in get_args(Record)))
_HOST_EVIDENCE = (MODEL_CALL, "approval", "batch")

# The most pressing first: a run with several requests has the status of that one.
_PARKED_AS: dict[type, Status] = {
    Doubt: "in_doubt",
    Approval: "awaiting_approval",
    Question: "awaiting",
}


def parked_status(requests: Iterable[Asked]) -> Status:
    kinds = {type(asked.request) for asked in requests}
    return next(status for kind, status in _PARKED_AS.items() if kind in kinds)


def is_model_call(record: Record) -> bool:
    """Whether a model was asked: a call that a limit or a rule stopped reached none."""
    return (
        isinstance(record, Finished)
        and record.op == MODEL_CALL
        and (record.error is None or record.error.kind == "failed")
    )


def usage(records: Iterable[Record]) -> dict[str, int] | None:
    """The sum over the model calls that were answered, or None if there was none."""
    total: dict[str, int] = {}
    for record in records:
        if isinstance(record, Finished) and record.op == MODEL_CALL and record.error is None:
            for name, tokens in record.value["usage"].items():
                total[name] = total.get(name, 0) + tokens
    return total or None


def paid_in_run(records: Sequence[Record]) -> Iterator[Finished]:
    """The model calls that a run paid for. Those that a fork copied are its parent's."""
    for record in records[1 + copied_count(records) :]:
        match record:  # A failed call has no value, and an injected reply names no model.
            case Finished(value={"model": str()}) if record.op == MODEL_CALL:
                yield record


def paid_in_session(runs: Sequence[Sequence[Record]]) -> Iterator[Finished]:
    forked = (n for n, run in enumerate(runs) if isinstance(run[0], Opened) and run[0].forked_from)
    for records in runs[max(forked, default=0) :]:
        yield from paid_in_run(records)


def observation(record: Record) -> Object | None:
    """The `kind` and `data` that a flow observed, if this is the record of that."""
    match record:
        case Finished(input={"kind": str(kind), **rest}, error=None) if record.op == OBSERVE:
            return {"kind": _observed_as(kind), "data": rest.get("data")}
    return None


def _observed_as(kind: str) -> str:
    """No observation can pass for a record that the host wrote."""
    return f"observed.{kind}" if kind in RECORD_KINDS else kind


def evidence(records: Iterable[Record], kind: str | None = None) -> list[Object]:
    """Observations, model calls, approvals and batches, each as its `kind` and `data`."""
    if kind is not None and kind not in _HOST_EVIDENCE:
        kind = _observed_as(kind)
    return [
        found
        for record in records
        if kind in (None, kind_of(record)) and (found := _evidence_in(record))
    ]


def _evidence_in(record: Record) -> Object | None:
    match record:
        case Finished() if is_model_call(record):
            about, reply = record.input or {}, record.value or {}
            data = {
                "step": record.step,
                **{key: about.get(key) for key in ("stage", "round")},
                **{key: reply.get(key) for key in ("model", "usage", "first_token_ms")},
                "duration_ms": record.ms,
                "error": record.error.message if record.error else None,
            }
        case Receipt():
            fields: Sequence[str] = ("step", "approved", "how", "by", "reason", "waited_ms")
            data = {name: getattr(record, name) for name in fields}
        case Executed():
            fields = ("step", "done", "failed", "skipped", "duration_ms")
            data = {name: getattr(record, name) for name in fields}
        case _:
            return observation(record)
    return {"kind": kind_of(record), "data": data}


def kind_of(record: Record) -> str:
    if observed := observation(record):
        return str(observed["kind"])
    return MODEL_CALL if is_model_call(record) else str(record.__struct_config__.tag)


def describe(record: Record) -> Object:
    fields: Object = without_data(msgspec.json.decode(msgspec.json.encode(record)))
    if isinstance(record, Started | Changed):
        for name in fields.keys() & {"saved", "written"}:
            fields[name] = [{"path": saved["path"]} for saved in fields[name]]
    return fields | (observation(record) or {"kind": kind_of(record)})


def describe_request(asked: Asked) -> Object:
    fields: Object = msgspec.json.decode(msgspec.json.encode(asked.request))
    if isinstance(asked.request, Approval):
        for shown, action in zip(fields["actions"], asked.request.actions, strict=True):
            if why := why_irreversible(action):
                shown["cannot_undo"] = why
    return {"kind": fields.pop("type"), "step": asked.step, "since": asked.at, **fields}


def undone(runs: Iterable[Sequence[Record]]) -> dict[int, dict[str, FileChange]]:
    """The file changes made by the undos among these runs, by the run undone and then by path."""
    paths: dict[int, dict[str, FileChange]] = {}
    for records in runs:
        if isinstance(opened := records[0], Opened) and opened.mode == "undo":
            first = opened.inputs["run"]
            for change in (c for r in records if isinstance(r, Started) for c in r.changes):
                for run in range(first, (opened.inputs.get("last") or first) + 1):
                    paths.setdefault(run, {})[change.path] = change
    return paths


def find_session(store: Store, name: str, workspace: str) -> list[RunInfo]:
    """The runs of the session that `name` means: an id, a unique prefix, or "last"."""
    if name == "last":
        here = [info for info in store.runs() if info.workspace == workspace]
        if not here:
            raise UserError(f"there is no session in {workspace} yet")
        name = max(here, key=lambda info: info.updated).session
    runs = store.runs(name.lower()) if name else []
    sessions = sorted({info.session for info in runs})
    if not sessions:
        raise UserError(f"no session '{name}'; `flux sessions` lists them")
    if len(sessions) > 1:
        raise UserError(f"'{name}' starts {len(sessions)} sessions: {', '.join(sessions[:5])}")
    return runs


def current(runs: Sequence[RunInfo]) -> RunInfo:
    """The run that a session is at: its last unfinished one, or else the last to end.

    A Python agent's turn that waited for approval may end after later turns.
    """
    unfinished = [info for info in runs if info.status not in ENDED]
    return unfinished[-1] if unfinished else max(runs, key=lambda info: (info.updated, info.run))


def live_status(store: Store, info: RunInfo) -> str:
    """The run's status, telling one that is running from one whose process has died."""
    if info.status == "running" and not store.is_owned(info.session, info.run):
        return "interrupted"
    return info.status
