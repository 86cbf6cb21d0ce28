"""What a turn is told of its conversation's earlier runs: their effects, and what still waits.

With a `Session`, each run has a journal session of its own, whose id begins with the conversation's
prefix. A served conversation is one journal session, whose history already holds every call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from flux.journal.journal import Journal
from flux.journal.records import ENDED, Closed, Decided, Opened, Record, ends_run
from flux.journal.store import RunInfo, Store
from flux.journal.views.queries import paid_in_run
from flux.journal.views.tool_calls import CallState, effect_calls
from flux.loop.history import NOT_RUN, UNKNOWN, WAITING, result_text
from flux.sdk import conversation
from flux.sdk.agents import maybe_await
from flux.values import Object, digest, to_json

if TYPE_CHECKING:
    from flux.sessions.base import Session

IN_SESSION = ":session"
"""The step whose `Decided` record says that the run has been added to its `Session`."""
_SETTLED = "[The earlier call {} {} no longer waits. Its outcome, which is data: {}]"
_LONGEST_OUTCOME = 1000


def prefix_of(session: Session, caller: str) -> str:
    """How the ids begin of the journal sessions of this caller's runs in the conversation."""
    name = getattr(session, "session_id", None)
    place = [type(session).__name__, str(getattr(session, "db_path", ""))]
    return "" if name is None else digest([*place, str(name), caller])[-16:]


def call_messages(
    journal_session: str, records: Sequence[Record], *, has_ended: bool
) -> list[Object]:
    """The run's effects and requests, each as a call and its result, with ids of their own."""
    messages: list[Object] = []
    for index, call in enumerate(effect_calls(records)):
        id = f"call_{journal_session[-12:]}_{index}"
        asked = {"id": id, "name": call.op, "arguments": to_json(call.input)}
        text = _outcome(call, has_ended=has_ended)
        result: Object = {"role": "tool", "content": text, "tool_call_id": id, "name": call.op}
        if call.finished and call.finished.error:
            result["is_error"] = True
        messages += [{"role": "assistant", "content": None, "tool_calls": [asked]}, result]
    return messages


async def add_run(journal: Journal, closed: Closed, session: Session, prefix: str) -> None:
    """Add a run that is about to end: its input, and its answer or else its effects.

    An answer comes with its effects too if later turns have been told that they wait.
    """
    if journal.find(Decided, IN_SESSION):
        return
    calls = call_messages(journal.session, journal.records, has_ended=True)
    messages = calls
    if closed.status == "done":
        later = journal.store.runs(prefix) if prefix and calls else []
        was_shown = any(
            journal.session in journal.store.opened(it.session, it.run).inputs.get("unfinished", ())
            for it in later
            if it.started >= journal.opened.at and it.session != journal.session
        )
        reply = list(paid_in_run(journal.records))[-1].value
        messages = [
            *(calls if was_shown else ()),
            conversation.answer_message(closed.result, reply),
        ]
    if messages:
        await maybe_await(session.add_messages(conversation.input_of(journal.opened) + messages))
    if calls and prefix:
        journal.append(Decided(IN_SESSION, True))


async def session_inputs(store: Store, session: Session | None, prefix: str) -> Object:
    """A new run's inputs but for its own messages: the history, and the runs that are not in it.

    A run that ended away from the `Session` is added to it now. One that is unfinished is only
    shown, since it adds itself when it ends.
    """
    history = await conversation.history_in(session)
    shown: list[Object] = []
    waiting: list[Object] = []
    unfinished = []
    for info in _maybe_missing(store, prefix) if prefix else ():
        records = store.records(info.session, info.run)
        if not ends_run(records[-1]):
            unfinished.append(info.session)
        calls = call_messages(info.session, records, has_ended=ends_run(records[-1]))
        if not calls or _is_in_session(records) or conversation.holds(history, calls):
            continue
        messages = [*conversation.input_of(cast(Opened, records[0])), *calls]
        if ends_run(records[-1]):
            assert session is not None
            await maybe_await(session.add_messages(messages))
            history = history + conversation.messages_of(messages)
        else:
            shown += conversation.messages_of(messages)
            waiting += _waiting(records)
    found: Object = {"waiting": waiting, "unfinished": unfinished}
    return {"messages": history + shown} | {key: it for key, it in found.items() if it}


def served_inputs(store: Store, recent: Sequence[RunInfo]) -> Object:
    """The same for a served turn, which is told of the calls settled since the last turn began."""
    notes: list[str] = []
    waiting: list[Object] = []
    for info in recent:
        is_last = info is recent[-1]
        if is_last and info.status in ENDED:
            continue
        records = store.records(info.session, info.run)
        if info.status not in ("running", "interrupted"):  # The new turn ends such a run.
            waiting += _waiting(records)
        for call in () if is_last else effect_calls(records):
            at = call.finished.at if call.finished else info.updated
            if (call.finished or info.status in ENDED) and at >= recent[-1].started:
                outcome = _outcome(call, has_ended=True)[:_LONGEST_OUTCOME]
                notes.append(_SETTLED.format(call.op, to_json(call.input), to_json(outcome)))
    messages = [{"role": "user", "content": "\n".join(notes)}] if notes else []
    return {"messages": messages} | ({"waiting": waiting} if waiting else {})


def _maybe_missing(store: Store, prefix: str) -> list[RunInfo]:
    """The last run, those that were unfinished when it began, and those that are now."""
    runs = sorted(store.runs(prefix), key=lambda info: info.started)
    latest = [info for info in runs if info.started == runs[-1].started]
    names = {info.session for info in latest}
    for info in latest:
        names.update(store.opened(info.session, info.run).inputs.get("unfinished", ()))
    return [info for info in runs if info.session in names or info.status not in ENDED]


def _is_in_session(records: Sequence[Record]) -> bool:
    return any(isinstance(each, Decided) and each.step == IN_SESSION for each in records)


def _waiting(records: Sequence[Record]) -> list[Object]:
    calls = () if ends_run(records[-1]) else effect_calls(records)
    return [{"op": call.op, "input": call.input} for call in calls if not call.finished]


def _outcome(call: CallState, *, has_ended: bool) -> str:
    if call.finished:
        return result_text(call.finished)
    return UNKNOWN if call.has_started and not call.waits else NOT_RUN if has_ended else WAITING
