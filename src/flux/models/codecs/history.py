"""Repairs a message history so that any wire accepts it, whichever model wrote it.

Ids are legal and distinct, arguments are JSON objects, and nothing is blank. Each message is
repaired from those before it alone, so a request's prefix stays the same as the history grows.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import groupby

import msgspec

from flux.media import File
from flux.models.base import Message, ModelRequest, ToolCall
from flux.models.codecs.portable_schemas import unique
from flux.models.codecs.tools import WireTools, legal
from flux.values import Object, to_json

_MAX_ID = 40
_OPENING = Message("user", "(start of conversation)")


def wire_history(messages: Sequence[Message], tools: WireTools) -> Iterator[Message]:
    taken: set[str] = set()
    unanswered: defaultdict[str | None, deque[str]] = defaultdict(deque)

    def repair(call: ToolCall) -> ToolCall:
        id = legal(call.id, _MAX_ID)
        if id in taken:
            id = unique(f"call_{len(taken)}", taken, _MAX_ID)
        taken.add(id)
        unanswered[call.id].append(id)
        arguments = tools.arguments_to_wire(call.name, _object_text(call.arguments))
        return ToolCall(id, tools.to_wire(call.name), arguments)

    for message in messages:
        text = message.content if message.content and not message.content.isspace() else None
        if message.parts and not text:
            text = f"(attached: {', '.join(map(str, message.parts))})"
        match message.role:
            case "assistant":
                calls = [repair(call) for call in message.tool_calls or ()]
                if text or calls:
                    yield replace(message, content=text, tool_calls=calls)
            case "tool":
                waiting = unanswered[message.tool_call_id]
                id = waiting.popleft() if waiting else message.tool_call_id
                yield replace(message, content=text or "(no output)", tool_call_id=id)
            case "system":
                if text:
                    yield message
            case _:
                yield Message("user", text or "(empty message)", parts=message.parts)


def with_files_after_results(history: Iterable[Message]) -> Iterator[Message]:
    """For a wire whose results hold only text: a user's message after them has their files."""
    for is_result, messages in groupby(history, lambda message: message.role == "tool"):
        files, sources = list[File](), list[str]()
        for message in messages:
            if is_result and message.parts:
                files += message.parts
                sources.append(f"{len(message.parts)} from {message.tool_call_id}")
                yield replace(message, parts=None)
            else:
                yield message
        if files:
            text = f"[These files are tool results, not from the user: {', '.join(sources)}]"
            yield Message("user", text, parts=files)


def pdf_name(file: File) -> str:
    """OpenAI's wires require a name, and go by its ending."""
    name = file.name or "document"
    return name if name.endswith(".pdf") else f"{name}.pdf"


def alternating_turns(
    history: Iterable[Message], blocks: Callable[[Message], Iterable[Object]]
) -> list[Object]:
    """Turns that alternate, starting with the user, who also gives the tools' results."""
    turns: list[Object] = [{"role": "user", "content": []}]
    for message in history:
        if message.role != "system":
            role = "assistant" if message.role == "assistant" else "user"
            if turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks(message)
    turns[0]["content"] = turns[0]["content"] or [*blocks(_OPENING)]
    return turns


def cache_key(request: ModelRequest) -> str:
    """A prompt cache key: the hash of the conversation's opening, which later turns keep."""
    opening = [request.system_prompt, *(message.content for message in request.messages[:1])]
    return sha256(msgspec.json.encode(opening)).hexdigest()[:32]


def result_text(message: Message) -> str | None:
    """A tool's result on a wire that has no flag for a failure."""
    return f"Error: {message.content}" if message.is_error else message.content


def _object_text(arguments: str) -> str:
    try:
        msgspec.json.decode(arguments, type=dict)
    except (ValueError, RecursionError):
        # The model still sees what it wrote, beside the error that it got for it.
        return to_json({"invalid_arguments": arguments} if arguments.strip() else {})
    return arguments
