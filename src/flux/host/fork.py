"""Forks: new sessions that reuse another's records up to a step, and run live from there.

The copy is first run through offline, so that an edit which would change the course of the served
part is refused, rather than doing that work again.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.validation import check_value
from flux.exceptions import InvalidValue, UserError
from flux.host.answers import Value
from flux.host.host import Host, new_session
from flux.host.kinds import Turn, kind_of
from flux.host.models import last_model
from flux.host.replay import rerun
from flux.host.run import Run
from flux.journal import records as r
from flux.journal.store import Owned, RunInfo
from flux.journal.views import forking
from flux.journal.views.fork_family import standing_effects
from flux.journal.views.queries import is_model_call, undone
from flux.lang import tree
from flux.ops.ai.model_call import ModelReply
from flux.ops.undo.plan import container_test
from flux.values import Json, Object


class Change(Struct, frozen=True):
    """How the fork differs. With no `step`, a turn starts over and a flow goes on."""

    step: str | None = None
    inject: Value | None = None
    prompt: str | None = None
    model: str | None = None
    program: tree.Program | None = None


class Fork(Struct, frozen=True):
    """A fork's run, ready to execute."""

    run: Run
    left_behind: list[r.Started]
    """Its relatives' effects that the fork does not reuse, and may make again."""


async def fork(host: Host, parent: RunInfo, change: Change) -> Fork:
    if host.store.is_owned(parent.session, parent.run):
        raise Owned(parent.session)
    runs = [host.store.records(info.session, info.run) for info in host.store.runs(parent.session)]
    records = runs[parent.run - 1]
    opened = _reopened(host, records[0], change)
    step, served = _served(opened, records, change)
    _check_standing(served, set(undone(runs).get(parent.run, ())))
    named = change.model or last_model(records)
    model = host.choose_model(named, *host.program_of(opened), opened.registered)
    if change.inject and step:
        served += _injected(host, records, step, host.secrets.redact(change.inject.value))
    journal, _ = await rerun([opened, *served], host.secrets)
    served = _without_open_confirms(served, journal.unrecorded)
    origin = r.Origin(parent.session, parent.run, step, len(served))
    session = new_session()
    with host.store.atomically():  # Half a copy would pass for a run that had got no further.
        for earlier in runs[: parent.run - 1]:
            _copy(host, session, _ended(earlier))
        info = _copy(host, session, [replace(opened, forked_from=origin), *served])
    left_behind = _left_behind(host, info)
    return Fork(host.resume(info, model=model), left_behind)


def fork_before(host: Host, parent: RunInfo) -> str:
    """A new session with the runs before this one. An empty run in its place names the parent."""
    store, session = host.store, new_session()
    opened = r.Opened(
        "session",
        "session.flux",
        "flow session\n",
        "session",
        {},
        host.caller,
        host.workspace,
        "{}",
        remote=store.opened(parent.session, parent.run).remote,
        model=last_model(store.records(parent.session, parent.run)),
        forked_from=r.Origin(parent.session, parent.run, None),
        reads_repository=host.outer.repository is not None,
        added_folders=host.outer.added,
    )
    earlier = [store.records(parent.session, run) for run in range(1, parent.run)]
    with store.atomically():
        for records in earlier:
            _copy(host, session, _ended(records))
        _copy(host, session, [opened, r.Closed("done")])
    return session


def _served(
    opened: r.Opened, records: Sequence[r.Record], change: Change
) -> tuple[str | None, list[r.StepRecord]]:
    if change.step is None:
        if change.inject:
            raise UserError("--inject needs --at, to say whose result it is")
        return (None, []) if isinstance(kind_of(opened), Turn) else forking.before_failure(records)
    served = forking.before(records, change.step)
    if change.prompt is not None and any(map(is_model_call, served)):
        raise UserError("the model had answered the old prompt by then; with --prompt, drop --at")
    return change.step, served


def _check_standing(served: Sequence[r.StepRecord], restored: set[str]) -> None:
    for record in served:
        changes = record.changes if isinstance(record, r.Started | r.Changed) else ()
        if restored & {change.path for change in changes}:
            raise UserError(
                f"{record.step} has been undone, so it cannot be served as done;"
                f" fork with --at {record.step} or earlier"
            )


def _without_open_confirms(served: list[r.StepRecord], live: Sequence[str]) -> list[r.StepRecord]:
    """Receipts do not carry over: a `confirm` that the fork is still inside asks again."""
    return [
        record
        for record in served
        if not isinstance(record, r.Asked | r.Receipt)
        or not any(step.startswith(f"{record.step}/") for step in live)
        or (isinstance(record, r.Asked) and not isinstance(record.request, r.Approval))
    ]


def _left_behind(host: Host, info: RunInfo) -> list[r.Started]:
    store = host.store
    effects = standing_effects(store, info.session, store.records(info.session, info.run))
    runs = (run for relative in dict(effects) for run in store.runs(relative))
    records = [record for run in runs for record in store.records(run.session, run.run)]
    is_container = container_test(host.operations, records)
    return [started for _, started in effects if not is_container(started)]


def _reopened(host: Host, opened: r.Record, change: Change) -> r.Opened:
    assert isinstance(opened, r.Opened)
    host.check_system(opened)
    if (kind := kind_of(opened)).fork_refusal:
        raise UserError(kind.fork_refusal)
    if change.prompt is not None and not (isinstance(kind, Turn) and change.prompt.strip()):
        raise UserError("--prompt takes some text, and is for a turn")
    if change.prompt is not None:
        opened = replace(
            opened, inputs=opened.inputs | {"input": host.secrets.redact(change.prompt)}
        )
    if change.program:
        opened = replace(opened, file=change.program.file, source=change.program.source)
    return replace(opened, at=r.now_ms(), caller=host.caller, workspace=host.workspace)


def _injected(
    host: Host, records: Sequence[r.Record], step: str, value: Json
) -> list[r.StepRecord]:
    """The records of the step as if it had given this value."""
    match next((each for each in forking.steps_of(records) if _is_call(each, step)), None):
        case r.Asked(request=r.Question() as question) as asked:
            return [asked, r.Answered(step, Value(value).meeting(question.schema), host.caller, 0)]
        case r.Asked(request=r.Approval([action])) if _is_lone(action, step):
            op, input, use = action.op, action.input, action.use
        case r.Started(op=op, input=input, use=use) | r.Finished(op=op, input=dict(input), use=use):
            pass
        case _:
            raise UserError(f"--inject is for a call or a question, and {step} is neither")
    if op == r.MODEL_CALL:
        value = _reply(value)
    elif op in host.operations and (kind := host.operations[op].returns):
        try:
            check_value(f"the result of {op}", {"type": kind}, value)
        except InvalidValue as error:
            raise UserError(str(error)) from None
    return [r.Finished(step, op, input, f"injected by {host.caller}", value, use=use)]


def _is_lone(action: r.Action, step: str) -> bool:
    """Whether the approval was asked for by the call itself, and not by a batch or a `confirm`."""
    return action.op != r.CONFIRM and not step.endswith("/review")


def _is_call(record: r.StepRecord, step: str) -> bool:
    return record.step == step and isinstance(record, r.Asked | r.Started | r.Finished)


def _reply(text: Json) -> Object:
    if not isinstance(text, str):
        raise UserError("what is injected for a model call is its reply, as a JSON string")
    usage = {"requests": 0, "input_tokens": 0, "output_tokens": 0}
    return ModelReply(None, text, [], [], "stop", usage).to_json()


def _ended(records: list[r.Record]) -> list[r.Record]:
    """An earlier run that is still open goes on in its own session only."""
    if r.ends_run(records[-1]):
        return records
    return [*records, r.Closed("cancelled", error="it had not ended when the session was forked")]


def _copy(host: Host, session: str, records: Sequence[r.Record]) -> RunInfo:
    """Without their idempotency keys, which go on naming the parent's runs."""
    opened, *rest = (
        replace(it, request=None) if isinstance(it, r.Opened | r.Resumed) else it for it in records
    )
    assert isinstance(opened, r.Opened)
    lease = host.store.begin(session, opened)
    try:
        for record in rest:
            lease.append(record, sync=False)
    finally:
        lease.release()
    return lease.info
