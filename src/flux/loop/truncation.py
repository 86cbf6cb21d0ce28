"""The cutting of large results, and the tool that reads the rest. The journal has all of it."""

from dataclasses import replace
from functools import lru_cache

from flux.envelope.operation import Call, Operation, parameters, typed
from flux.exceptions import InvalidValue
from flux.loop.history import Conversation, result_texts
from flux.loop.window import look_up_window, window_at
from flux.models.base import Message
from flux.models.context_window import BYTES_A_TOKEN
from flux.values import hash_bytes

_LONG = 2000
"""No result that is shorter than this is ever cut."""
_MOST_CHARACTERS = 60_000
_NOTE_ROOM = 200


def fitted(messages: list[Message], window: int) -> list[Message]:
    """The same list, unless a result in it had to be cut."""
    room = _room_in(window)

    def is_large(message: Message) -> bool:
        return message.role == "tool" and len(message.content or "") > room

    if not any(map(is_large, messages)):
        return messages
    return [replace(m, content=_cut(m.content or "", room)) if is_large(m) else m for m in messages]


def fitted_messages(conversation: Conversation, window: int) -> list[Message]:
    """As `fitted`, with no pass over a conversation that has no large result."""
    _, longest = conversation.size()
    if longest <= _LONG or longest <= _room_in(window):
        return conversation.messages
    return fitted(conversation.messages, window)


def _room_in(window: int) -> int:
    """How many characters one result may take: an eighth of the window."""
    return max(_LONG, min(_MOST_CHARACTERS, window * BYTES_A_TOKEN // 8))


def _cut(text: str, room: int) -> str:
    head, tail = room * 2 // 3, room // 3 - _NOTE_ROOM
    left = len(text) - head - tail
    note = f'{left:,} characters cut; read_result(id: "{_id(text)}", offset: {head}) gives them'
    return f"{text[:head]}\n[{note}]\n{text[-tail:]}"


@lru_cache(maxsize=64)
def _id(text: str) -> str:
    return hash_bytes(text.encode())[:10]


async def _read(call: Call) -> str:
    id, texts = call.arguments["id"], result_texts(call.run.journal)
    text = next((text for text in texts if len(text) > _LONG and _id(text) == id), None)
    if text is None:
        raise InvalidValue(f"no result has the id '{id}'")
    await look_up_window(call.run, call.site)
    start = int(call.arguments["offset"])
    end = start + _room_in(window_at(call.run, call.site)) - _NOTE_ROOM
    rest = f"\n[{len(text) - end:,} more; read on with offset {end}]" if end < len(text) else ""
    return text[start:end] + rest


READ_RESULT = Operation(
    name="read_result",
    description="Read the part of an earlier result that was cut.",
    schema=parameters(
        id=typed("string", "From the note at the cut."),
        offset=typed("integer", "How many characters to skip.", minimum=0),
    ),
    effects=frozenset(),
    internal=True,
    perform=_read,
)
