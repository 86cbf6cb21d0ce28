"""A request, and the conversation that led to it, as a page shows them.

Every value is text by now, so a browser rounds no number, and no control character hides any.
"""

from itertools import count
from typing import cast

import msgspec

from flux.fairness import paced
from flux.http import Principal
from flux.journal.records import CONFIRM, Action, Approval, Closed, Doubt, Opened, Question
from flux.journal.views.irreversible import why_irreversible
from flux.loop.history import HistoryState
from flux.media import File, files_in
from flux.models.base import Message
from flux.present.requests import caution_of, note_of, question_parts, title_of
from flux.present.terminal import escape_control
from flux.services import waiting
from flux.services.sessions import Sessions
from flux.services.waiting import Waiting
from flux.values import Json, Object, to_json, to_text


def request_view(sessions: Sessions, principal: Principal, found: Waiting) -> Object:
    described, request = found.described(), found.asked.request
    kept = ("id", "kind", "since", "expires_at", "fingerprint", "session_id")
    view = {name: described[name] for name in kept if name in described}
    view["caller"] = _text(found.opened.caller)
    view["prompt" if found.opened.mode == "turn" else "flow"] = _text(found.info.title)
    if not isinstance(request, Question):
        view["forbidden"] = waiting.why_forbidden(sessions, principal, found.info)
    shows_details = sessions.shows_details(principal)
    match request:
        case Approval(actions) if not shows_details:
            names = [each.op for each in actions if not each.refusal]
            return view | {"actions": [{"title": _text(name)} for name in names]}
        case Doubt(op) if not shows_details:
            return view | {"actions": [{"title": _text(op)}]}
        case Question(schema=schema):
            text, options = question_parts(request)
            is_text = schema.get("type", "string") == "string" and schema.keys() <= {"type"}
            choices = [{"label": _text(option), "value": option} for option in options]
            shape = None if is_text else to_json(schema)
            return view | {"question": _text(text), "options": choices, "schema": shape}
        case Approval(actions):
            return view | {"actions": [_action(each) for each in actions if not each.refusal]}
        case Doubt(op, input, why):
            warning = f"It was started, and nobody can tell if it happened: {why.rstrip('.')}."
            call = {"title": _text(op), "arguments": _fields(input), "warnings": [_text(warning)]}
            return view | {"actions": [call]}


async def conversation(sessions: Sessions, principal: Principal, found: Waiting) -> list[Message]:
    """The session's messages, up to the reply that made the request.

    Only an approver gets the tools' calls and results.
    """
    if sessions.agent and not principal.may_approve:
        return await _inputs_and_answers(sessions, found)
    state, store, session = HistoryState(), sessions.store, found.info.session
    for run in range(1, found.info.run + 1):
        async for record in paced(store.records(session, run)):
            state.take(record)
    messages = state.threads[""].messages
    while messages and messages[-1].role == "tool":
        messages.pop()
    if principal.may_approve:
        return [each for each in messages if each.role != "system"]
    spoken = (each for each in messages if each.role in ("user", "assistant"))
    return [Message(each.role, each.content, parts=each.parts) for each in spoken]


async def _inputs_and_answers(sessions: Sessions, found: Waiting) -> list[Message]:
    """Not the model's history, which has refused answers and notes about earlier calls."""
    messages = []
    async for run in paced(range(1, found.info.run + 1)):
        records = sessions.store.records(found.info.session, run)
        inputs, last = cast(Opened, records[0]).inputs, records[-1]
        if inputs.get("messages") and "refused" not in inputs:
            parts = files_in(inputs["messages"][-1].get("parts"))
            messages.append(Message("user", inputs["input"], parts=parts))
        if isinstance(last, Closed) and last.status == "done" and last.result is not None:
            messages.append(Message("assistant", to_text(last.result)))
    return messages


def conversation_view(messages: list[Message]) -> list[Object]:
    """Each file has its index in `files_of` as its `number`."""
    lines: list[Object] = []
    numbers = count()
    for message in messages:
        files = [
            {"number": next(numbers), "name": _text(str(file)), "is_image": file.is_image}
            for file in message.parts or ()
        ]
        line: Object = {"role": message.role, "text": _text(message.content or ""), "files": files}
        if message.role == "tool":
            lines.append(line | {"title": _text(f"Result of {message.name}")})
        elif message.content or files:
            lines.append(line)
        for call in message.tool_calls or ():
            title = _text(f"Calls {call.name}")
            lines.append({"role": "tool", "title": title, "text": _text(call.arguments)})
    return lines


def files_of(messages: list[Message]) -> list[File]:
    return [file for message in messages for file in message.parts or ()]


def _action(action: Action) -> Object:
    if action.op == CONFIRM:
        return {"title": _text(action.input["message"]), "note": f"{action.risk} risk"}
    warnings = (caution_of(action), "This cannot be undone." if why_irreversible(action) else "")
    return {
        "title": _text(title_of(action)),
        "note": _text(note_of(action)),
        "arguments": _fields(action.input),
        "diff": _text(action.diff) if action.diff else None,
        "warnings": [_text(warning) for warning in warnings if warning],
    }


def _fields(arguments: Object) -> list[list[str]]:
    return [[_text(name), _text(value)] for name, value in arguments.items()]


def _text(value: Json) -> str:
    return escape_control(value if isinstance(value, str) else msgspec.json.format(to_json(value)))
