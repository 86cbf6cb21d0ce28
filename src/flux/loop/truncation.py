"""The cutting of large results, and the tool that reads the rest. The journal has all of it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from flux.envelope.operation import Call, Operation, parameters, typed
from flux.exceptions import InvalidValue
from flux.journal.journal import Journal
from flux.journal.records import Decided, Finished
from flux.loop.history import Conversation, result_texts
from flux.loop.window import look_up_window, window_at
from flux.models.base import Message
from flux.models.context_window import BYTES_A_TOKEN
from flux.ops.views import how_to_read, result_id

_LONG = 2000
"""No result that is shorter than this is ever cut."""
_MOST_CHARACTERS = 60_000
_NOTE_ROOM = 200
_CUT_OUTPUT = 24_000
"""A command's output that was cut is still longer than this."""
_CUT_NOTE = "characters not shown; read_result("


def fitted(messages: list[Message], window: int) -> list[Message]:
    """The same list, unless a result in it had to be cut."""
    room = _room_in(window)

    def is_large(message: Message) -> bool:
        return message.role == "tool" and len(message.content or "") > room

    if not any(map(is_large, messages)):
        return messages
    return [replace(m, content=_cut(m.content or "", room)) if is_large(m) else m for m in messages]


def fitted_messages(conversation: Conversation, window: int) -> list[Message]:
    """As `fitted`, but a new list also if a command's output came cut, and so can be read on."""
    _, longest = conversation.size()
    messages = conversation.messages
    if longest > _LONG and longest > _room_in(window):
        return fitted(messages, window)
    if longest > _CUT_OUTPUT and any(_CUT_NOTE in (it.content or "") for it in messages):
        return list(messages)
    return messages


def _room_in(window: int) -> int:
    """How many characters one result may take: an eighth of the window."""
    return max(_LONG, min(_MOST_CHARACTERS, window * BYTES_A_TOKEN // 8))


def _cut(text: str, room: int) -> str:
    head, tail = room * 2 // 3, room // 3 - _NOTE_ROOM
    left = len(text) - head - tail
    return f"{text[:head]}\n[{left:,} characters cut; {how_to_read(text, head)}]\n{text[-tail:]}"


def _command_outputs(journal: Journal) -> Iterator[str]:
    """The whole of each output in the session, of which a model may have seen only the ends."""
    for records in chain([journal.records], journal.earlier_runs()):
        for record in reversed(records):
            if isinstance(record, Decided) or (isinstance(record, Finished) and record.use):
                value = record.value
                texts = map(value.get, ("stdout", "stderr")) if isinstance(value, dict) else [value]
                yield from (text for text in texts if isinstance(text, str))


async def _read(call: Call) -> str:
    id, journal = call.arguments["id"], call.run.journal
    texts = chain(result_texts(journal), _command_outputs(journal))
    text = next((text for text in texts if len(text) > _LONG and result_id(text) == id), None)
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
