"""A new session that is served another's records up to a step, and is live from there.

The copy is first run through offline, so that an edit which would change the course of the served
part is refused, rather than doing that work again.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.validation import check_value
from flux.exceptions import InvalidValue, UserError
from flux.host.answers import Value
from flux.host.flux import Flux, last_model, new_session
from flux.host.replay import retrace
from flux.host.run import LiveRun
from flux.journal import forking
from flux.journal import records as r
from flux.journal.journal import is_under
from flux.journal.store import RunInfo
from flux.lang import tree
from flux.values import Json, Object


class Change(Struct, frozen=True):
    """How the fork differs. With no `step`, a turn starts over and a flow goes on."""

    step: str | None = None
    inject: Value | None = None
    prompt: str | None = None
    model: str | None = None
    program: tree.Program | None = None


class Fork(Struct, frozen=True):
    """`left_behind` are the parent's effects that the fork is not served, and may make again."""

    run: LiveRun
    left_behind: list[r.Started]


async def fork(host: Flux, parent: RunInfo, change: Change) -> Fork:
    records = host.store.records(parent.session, parent.run)
    opened = records[0]
    assert isinstance(opened, r.Opened)
    step, served = _served(host, opened, records, change)
    opened = _reopened(host, opened, change, r.Origin(parent.session, parent.run, step))
    program, flow = host.program_of(opened)
    model = host.choose_model(change.model or last_model(records), program, flow)
    if change.inject and step:
        served += _injected(host, records, step, host.secrets.redact(change.inject.value))
    await retrace([opened, *served])
    # Receipts do not carry over: a `confirm` that the fork is still inside asks again.
    served = [
        record
        for record in served
        if not (step and step != record.step and is_under(step, record.step))
        or not isinstance(record, r.Asked | r.Receipt)
    ]
    session = new_session()
    for earlier in host.store.runs(parent.session)[: parent.run - 1]:
        _copy(host, session, _ended(host.store.records(earlier.session, earlier.run)))
    info = _copy(host, session, [opened, *served])
    kept = {record.step for record in served if isinstance(record, r.Started)}
    effects = (each for each in records if isinstance(each, r.Started) and each.step not in kept)
    left_behind = [each for each in effects if not _is_container(host, each.op)]
    return Fork(host.resume(info, model=model), left_behind)


def _served(
    host: Flux, opened: r.Opened, records: Sequence[r.Record], change: Change
) -> tuple[str | None, list[r.StepRecord]]:
    if opened.mode == "undo":
        raise UserError("an undo cannot be forked; name another run with --run")
    if change.prompt is not None and (opened.mode != "turn" or not change.prompt.strip()):
        raise UserError("--prompt takes some text, and is for a turn")
    if change.step is not None:
        return change.step, forking.before(records, change.step)
    if change.inject:
        raise UserError("--inject needs --at, to say whose result it is")
    if opened.mode == "turn":
        return None, []
    return forking.before_failure(records, lambda op: _is_container(host, op))


def _is_container(host: Flux, op: str) -> bool:
    """One that the host does not know is the program's own."""
    return op not in host.operations or host.operations[op].container


def _reopened(host: Flux, opened: r.Opened, change: Change, origin: r.Origin) -> r.Opened:
    if (opened.remote and opened.remote.url) != (host.remote and host.remote.url):
        raise UserError("a fork works on the system that its parent did")
    if change.prompt is not None:
        opened = replace(opened, inputs={"input": host.secrets.redact(change.prompt)})
    if change.program:
        opened = replace(opened, file=change.program.file, source=change.program.source)
    return replace(
        opened, at=r.now_ms(), caller=host.caller, workspace=host.workspace, forked_from=origin
    )


def _injected(
    host: Flux, records: Sequence[r.Record], step: str, value: Json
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
    return {
        "model": None,
        "text": text,
        "calls": [],
        "reasoning": [],
        "finish_reason": "stop",
        "usage": {"requests": 0, "input_tokens": 0, "output_tokens": 0},
        "first_token_ms": None,
        "schema_bytes": 0,
    }


def _ended(records: list[r.Record]) -> list[r.Record]:
    """An earlier run that is still open goes on in its own session only."""
    last = records[-1]
    if isinstance(last, r.Closed) and last.status in r.ENDED:
        return records
    return [*records, r.Closed("cancelled", error="it had not ended when the session was forked")]


def _copy(host: Flux, session: str, records: Sequence[r.Record]) -> RunInfo:
    opened, *rest = records
    assert isinstance(opened, r.Opened)
    lease = host.store.begin(session, opened)
    try:
        for record in rest:
            lease.append(record, sync=False)
    finally:
        lease.release()
    return lease.info
