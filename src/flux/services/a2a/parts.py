"""The parts of a client's message, and the media types that the agent takes and gives."""

import re
from collections.abc import Sequence

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToDict

from flux.values import Json, excerpt, to_text

_TEXT = re.compile(r"text(/.+)?|application/(.+\+)?(json|xml|yaml)")
_ANY = ("*", "*/*")


def is_file(part: a2a.Part) -> bool:
    """Whether it is a URL, or bytes that are not said to be text."""
    kind = part.WhichOneof("content")
    return kind == "url" or (kind == "raw" and not _is_text(part.media_type))


def text_of(part: a2a.Part) -> str:
    """The text of a part that is not a file."""
    if part.media_type and not _is_text(part.media_type):
        given = excerpt(part.media_type)
        raise ContentTypeNotSupportedError(f"a text or data part cannot have the type {given}")
    match part.WhichOneof("content"):
        case "text":
            return part.text
        case "data":
            return to_text(_with_integers(MessageToDict(part.data)))
        case "raw":
            try:
                return part.raw.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise ContentTypeNotSupportedError("a text file must be in UTF-8") from None
    raise ContentTypeNotSupportedError("a blank part is not taken")


def check_output_modes(accepted: Sequence[str]) -> None:
    """Refuse a client that could not read the answer, before any work is done for it."""
    if accepted and not any(mode in _ANY or _is_text(mode) for mode in accepted):
        raise ContentTypeNotSupportedError(
            "this agent answers in text/plain, which acceptedOutputModes leaves out"
        )


def _is_text(media_type: str) -> bool:
    return bool(_TEXT.fullmatch(media_type.partition(";")[0].strip().lower()))


def _with_integers(value: Json) -> Json:
    """Protobuf reads every number as a float, and order 7 would become order 7.0."""
    match value:
        case dict():
            return {key: _with_integers(value[key]) for key in sorted(value)}
        case list():
            return [_with_integers(item) for item in value]
        case float() if value.is_integer() and abs(value) <= 2**53:
            return int(value)
    return value
