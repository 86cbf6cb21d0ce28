"""What can be read off the records: usage, evidence, pending requests and lists of sessions."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from flux.exceptions import UserError
from flux.journal.records import (
    ENDED,
    MODEL_CALL,
    Approval,
    Asked,
    Doubt,
    Finished,
    Question,
    Record,
    Status,
)
from flux.journal.store import RunInfo, Store
from flux.values import Object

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
    total: Counter[str] = Counter()
    for record in records:
        if isinstance(record, Finished) and record.op == MODEL_CALL and record.error is None:
            total.update(record.value["usage"])
    return dict(total) or None


def kind_of(record: Record) -> str:
    return MODEL_CALL if is_model_call(record) else str(record.__struct_config__.tag)


def describe(record: Record) -> Object:
    fields: Object = msgspec.json.decode(msgspec.json.encode(record))
    return fields | {"kind": kind_of(record)}


def describe_request(asked: Asked) -> Object:
    fields: Object = msgspec.json.decode(msgspec.json.encode(asked.request))
    return {"kind": fields.pop("type"), "step": asked.step, "since": asked.at, **fields}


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
    """The run that a session is at: its last unfinished one, or else its last."""
    return next((info for info in reversed(runs) if info.status not in ENDED), runs[-1])


def live_status(store: Store, info: RunInfo) -> str:
    """The run's status, telling one that is running from one whose process has died."""
    if info.status == "running" and not store.is_owned(info.session, info.run):
        return "interrupted"
    return info.status
