"""`File`: an image or a PDF, as a part of a user's message or of a tool's result.

On its way into the journal a file's `data` stays `bytes`, which redaction passes over. In JSON it
is base64.
"""

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Self, cast

from msgspec import Struct, convert, to_builtins
from msgspec.structs import force_setattr

from flux.exceptions import UserError
from flux.values import Json, Object, hash_bytes, well_formed

__all__ = ["File"]

PDF = "application/pdf"
MEDIA_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    PDF: rb"(?:\xef\xbb\xbf)?\s{0,64}%PDF-",
}
"""The types that every wire takes, each with the pattern of its first bytes."""
MAX_BYTES = 20 * 1024 * 1024
MAX_FILES = 20
"""Both limits are for the files of one message together."""
NO_URLS = "a file is not fetched from a URL; give its bytes"

_SPELLINGS = {"image/jpg": "image/jpeg", "application/octet-stream": ""}
_LONGEST_NAME = 200


class File(Struct, frozen=True):
    """A PNG, JPEG, GIF, WebP or PDF. Raises `UserError` for anything else, or one too large."""

    data: bytes
    media_type: str = ""
    """It is read from the first bytes. One that is given must agree with them."""
    name: str = ""
    """A label for people and for the model. It is never used as a path."""

    def __post_init__(self) -> None:
        name = "".join(filter(str.isprintable, well_formed(self.name)))[:_LONGEST_NAME]
        what = f"the file '{name}'" if name else "the file"
        if not isinstance(self.data, bytes):
            kind = type(self.data).__name__
            raise UserError(f"a File takes bytes, not {kind}; for a path, use File.read(path)")
        if len(self.data) > MAX_BYTES:
            raise UserError(f"{what} is larger than {MAX_BYTES >> 20} MiB, the limit")
        found = next(
            (kind for kind, start in MEDIA_TYPES.items() if re.match(start, self.data)), ""
        )
        if not found:
            problem = "is not a PNG, JPEG, GIF, WebP or PDF" if self.data else "is empty"
            raise UserError(f"{what} {problem}")
        given = self.media_type.partition(";")[0].strip().lower()
        if _SPELLINGS.get(given, given) not in ("", found):
            raise UserError(f"{what} is said to be {given!r}, but its content is {found}")
        force_setattr(self, "media_type", found)
        force_setattr(self, "name", name)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """The file at a path of this machine, named without its folder."""
        if re.match(r"https?://", os.fspath(path), re.IGNORECASE):
            raise UserError(NO_URLS)
        try:
            with open(path, "rb") as file:
                return cls(file.read(MAX_BYTES + 1), name=os.path.basename(path))
        except OSError as error:
            raise UserError(f"cannot read {os.fspath(path)}: {error.strerror}") from None

    @property
    def is_image(self) -> bool:
        return self.media_type != PDF

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{b64encode(self.data).decode()}"

    def __str__(self) -> str:
        return f"{self.name or 'a file'} ({self.media_type}, {len(self.data):,} bytes)"

    def __repr__(self) -> str:
        return f"<File {self}>"


def from_base64(text: str, media_type: str = "", name: str = "") -> File:
    """The file that a client sent, as base64 (which may be wrapped) or as a `data:` URL."""
    if url := re.match(r"data:([^,]{0,200});base64,", text):
        text, media_type = text[url.end() :], media_type or url[1]
    elif re.match(r"\w{1,20}://", text):
        raise UserError(NO_URLS)
    try:
        data = b64decode("".join(text.split()), b"-_", validate=True)
    except ValueError as error:
        raise UserError(f"a file's data is not base64: {error}") from None
    return File(data, media_type, name)


def check_files(files: Sequence[File]) -> None:
    """Raises `UserError` unless they are files, and no more than one message may hold."""
    if others := [it for it in cast(Sequence[object], files) if not isinstance(it, File)]:
        raise UserError(f"a part must be a File, not {type(others[0]).__name__}")
    if len(files) > MAX_FILES:
        raise UserError(f"a message has {len(files)} files, and the limit is {MAX_FILES}")
    if sum(len(file.data) for file in files) > MAX_BYTES:
        raise UserError(f"a message's files exceed the limit of {MAX_BYTES >> 20} MiB in all")


def text_and_files(items: object) -> tuple[str, list[File]] | None:
    """The text and the files of a `File`, or of a list that mixes strings and files. Else None."""
    if isinstance(items, File):
        return "", [items]
    if not isinstance(items, list | tuple) or not any(isinstance(it, File) for it in items):
        return None
    if others := [it for it in items if not isinstance(it, str | File)]:
        raise UserError(f"beside a File there can be only text, not {type(others[0]).__name__}")
    text = "\n".join(it for it in items if isinstance(it, str))
    return text, [it for it in items if isinstance(it, File)]


def to_recorded(value: object) -> Json:
    """As `to_builtins`, but a file's data stays bytes, so that redaction cannot damage it."""
    return to_builtins(value, builtin_types=(bytes,), enc_hook=str)


def files_in(parts: Sequence[Object] | None) -> list[File] | None:
    """The files that a record holds as `parts`."""
    return convert(parts, list[File]) if parts else None


def without_data(holder: Json) -> Json:
    """A record's fields, its inputs or a message, with each file's size and hash for its data."""
    if not isinstance(holder, dict):
        return holder
    shown = holder | {key: without_data(holder[key]) for key in holder.keys() & {"inputs", "value"}}
    if isinstance(holder.get("messages"), list):
        shown["messages"] = [without_data(message) for message in holder["messages"]]
    if isinstance(holder.get("parts"), list):
        shown["parts"] = [_summary(part) for part in holder["parts"]]
    return shown


def _summary(part: Json) -> Json:
    try:
        file = convert(part, File)
    except (ValueError, UserError):  # A flow's own value may have the key `parts` too.
        return part
    about = {"media_type": file.media_type, "name": file.name, "bytes": len(file.data)}
    return about | {"sha256": hash_bytes(file.data)}
