"""Fields that a compatible server attaches to a reply, and expects back in the next request.

They are stored among the reply's reasoning, so they are journaled with it and return only to the
same model, on the same wire and host.
"""

from collections.abc import Container
from typing import NamedTuple

from flux.models.base import Message, Reasoning
from flux.regexes import lazy_regex
from flux.values import Json, Object

_OUTPUT_ONLY = {
    *("annotations", "audio", "channel", "citations", "executed_tools", "function_call", "images"),
    *("index", "logprobs", "obfuscation", "status", "token_id", "token_ids"),
}
"""Fields that describe the stream or are for the reader. Servers refuse them in a request."""
_LABEL = lazy_regex(r"(?:.*_)?(?:type|id|format|role|name|model|status)")
_PROSE = lazy_regex(r"(?:.*_)?(?:text|content|reasoning|thinking|thought|summary)")


class Attached(NamedTuple):
    """The unknown fields of one reply."""

    message: Object
    calls: list[Object]
    """For each of its calls, in order."""

    def stored(self, owner: str) -> Reasoning | None:
        """They have no checksum: a server that needs them takes them redacted, too."""
        return (
            Reasoning(attachment_key(owner), self._asdict())
            if self.message or any(self.calls)
            else None
        )


def attached_to(message: Message, owner: str, refused: Container[str] = ()) -> Attached:
    """What `owner` attached to a message, without the fields that it has `refused`."""
    count, key = len(message.tool_calls or ()), attachment_key(owner)
    stored = next((each.block for each in message.reasoning or () if each.provider == key), {})
    calls: list[Object] = [*stored.get("calls", ()), *[{}] * count][:count]
    first, *rest = (
        {name: value for name, value in fields.items() if name not in refused}
        for fields in (stored.get("message", {}), *calls)
    )
    return Attached(first, rest)


def attachments_of(message: Message) -> list[Reasoning]:
    """The part of a message's reasoning that must stay when the history before it changes."""
    return [each for each in message.reasoning or () if each.provider.endswith(attachment_key(""))]


def unknown_fields(fields: Object, known: Container[str]) -> Object:
    """The fields to send back. Empty text counts, since a server may insist on the key."""
    return {
        name: value
        for name, value in fields.items()
        if name not in known and name not in _OUTPUT_ONLY and value not in (None, [], {})
    }


def joined(whole: Json, piece: Json, name: str = "") -> Json:
    """The value of the field `name`, once another streamed piece of it has come."""
    if isinstance(whole, str) and isinstance(piece, str):
        if _LABEL.fullmatch(name):
            return piece or whole
        # Text may repeat itself. Anything else that comes twice is the same value again.
        return whole if whole == piece and not _PROSE.fullmatch(name) else whole + piece
    if isinstance(whole, dict) and isinstance(piece, dict):
        return whole | {key: joined(whole.get(key), part, key) for key, part in piece.items()}
    if isinstance(whole, list) and isinstance(piece, list):
        items = list(whole)
        for item in piece:
            if items and continues(items[-1], item):
                items[-1] = joined(items[-1], item)
            elif piece != whole:
                items.append(item)
        return items
    return whole if piece is None else piece


def continues(block: Json, piece: Json) -> bool:
    """Whether a piece belongs to a block, whose text comes first and then its signature."""
    if not (isinstance(block, dict) and isinstance(piece, dict)) or block.get("signature"):
        return False
    if any(block.get(key) != piece.get(key) for key in ("type", "index")):
        return False
    same_id = not (block.get("id") and piece.get("id")) or block["id"] == piece["id"]
    return same_id and any(key == "signature" or _PROSE.fullmatch(key) for key in piece)


def attachment_key(owner: str) -> str:
    return f"{owner} (fields)"
