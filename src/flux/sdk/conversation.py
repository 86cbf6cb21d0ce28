"""Messages on their way into a run, and between a run and the caller's `Session`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import ValidationError, convert, to_builtins

from flux.exceptions import UserError
from flux.journal.records import Opened
from flux.media import File, check_files, text_and_files, to_recorded
from flux.models.base import Message
from flux.sdk.agents import maybe_await
from flux.values import Object, to_json

if TYPE_CHECKING:
    from flux.sessions.base import Session

Input: TypeAlias = str | Sequence[Message] | Sequence[str | File]
"""A prompt, a conversation, or the text and files of one message."""


def messages_of(given: str | Iterable[Any], what: str = "the input") -> list[Object]:
    """As the journal holds them: without the fields that are unset."""
    try:
        listed = [Message("user", given)] if isinstance(given, str) else given
        if mixed := text_and_files(given):
            listed = [Message("user", mixed[0], parts=mixed[1])]
        checked = convert(to_recorded(listed), list[Message])
        messages = to_recorded(checked)
        to_json(messages)
    except (ValidationError, UnicodeError) as error:
        raise UserError(f"{what} must be text or a list of messages: {error}") from None
    for message in checked:
        if message.parts:
            check_files(message.parts)
            if message.role not in ("user", "tool"):
                raise UserError(f"{what} has files in a message of the {message.role}'s")
    return [
        {key: value for key, value in each.items() if value or key == "content"}
        for each in messages
    ]


async def history_in(session: Session | None) -> list[Object]:
    if session is None:
        return []
    return messages_of(await maybe_await(session.get_messages()), "the session's history")


def input_of(opened: Opened) -> list[Object]:
    """The run's own messages, without the history before them, as JSON."""
    return list(to_builtins(opened.inputs["messages"][opened.inputs["earlier"] :]))


def answer_message(answer: str, reply: Object) -> Object:
    """`reply` is the model's last. Its reasoning is kept, since a server may require it back."""
    answered: Object = {"role": "assistant", "content": answer}
    if reply["reasoning"] and reply["text"] == answer and not reply["calls"]:
        answered["reasoning"] = deepcopy(reply["reasoning"])
    return answered


def holds(history: list[Object], calls: list[Object]) -> bool:
    """Whether the history has these calls already, which have ids of their own."""
    return any(each.get("tool_call_id") == calls[-1]["tool_call_id"] for each in history)
