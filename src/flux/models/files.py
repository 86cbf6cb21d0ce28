"""Decides which of a conversation's files a request carries.

A file that the model is being asked about now is sent, or the call fails. An earlier one that
cannot be sent gives way to a note, so that one bad file does not fail every later turn. What a
model refused is stored among its next reply's reasoning, and is not sent to that model again.
"""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from flux.exceptions import ProviderError
from flux.media import MAX_BYTES, File
from flux.models.base import Message, Reasoning
from flux.models.codecs.attachments import attachment_key
from flux.models.context_window import is_overflow
from flux.models.retries import Failure
from flux.values import hash_bytes

_ABOUT_FILES = r"(?i)image|pdf|document|vision|multi-?modal|media.type"
_REFUSED = "the model refused it"


class FileLimits(NamedTuple):
    """What a wire takes in one request."""

    images: int = 100
    pdfs: int = 100
    image_bytes: int = MAX_BYTES
    pdf_bytes: int = MAX_BYTES

    def problem(self, file: File, kept: Sequence[File]) -> str | None:
        """Why the file cannot be sent along with those that are `kept`."""
        kind, most, size = (
            ("image", self.images, self.image_bytes)
            if file.is_image
            else ("PDF", self.pdfs, self.pdf_bytes)
        )
        if not most:
            return f"it takes no {kind}s"
        if len(file.data) > size:
            return f"it takes {kind}s of {size:,} bytes at most"
        if sum(each.is_image == file.is_image for each in kept) >= most:
            return f"it takes {most} {kind}s in a request at most"
        if sum(len(each.data) for each in (file, *kept)) > MAX_BYTES:
            return f"a request holds {MAX_BYTES >> 20} MiB of files at most"
        return None


_LIMITS = {
    "aws": FileLimits(20, 5, 3_932_160, 4_718_592),  # 3.75 and 4.5 MiB.
    "ollama": FileLimits(pdfs=0),
    "ollama-anthropic": FileLimits(pdfs=0),
}


class RequestFiles:
    """Fits the files of one model call, newest first, by replacing items of its `messages`."""

    def __init__(self, messages: list[Message], provider: str, model: str) -> None:
        self.messages = messages
        self.warnings: list[str] = []
        """What was left out, in words for the user."""
        self._new = _new_messages(messages)
        self._key = attachment_key(f"{provider}/{model} refused files")
        self._refused: list[str] = []
        """The hashes of those that this call has had to leave out."""
        known = {
            digest: index
            for index, message in enumerate(messages)
            for each in message.reasoning or ()
            if each.provider == self._key
            for digest in each.block["sha256"]
        }
        limits, kept = _LIMITS.get(provider, FileLimits()), list[File]()

        def problem(index: int, file: File) -> str | None:
            if known and index < known.get(hash_bytes(file.data), 0):
                return _REFUSED
            found = limits.problem(file, kept)
            if found and index in self._new:
                raise ProviderError(provider, f"the model cannot be sent {file}: {found}")
            if not found:
                kept.append(file)
            return found

        self._leave_out(problem)

    def drop_after(self, failure: Failure) -> bool:
        """Leave out earlier files that may have caused a failure. True if there were any.

        Those that no model has replied to go first, and then, if that does not help, the rest.
        """
        if not _may_be_about_files(failure):
            return False
        earlier = {i for i, each in enumerate(self.messages) if each.parts and i not in self._new}
        suspects = {i for i in earlier if not _has_reply(self.messages, i)} or earlier
        files = (file for index in sorted(suspects) for file in self.messages[index].parts or ())
        self._refused += [hash_bytes(file.data) for file in files]
        self._leave_out(lambda index, _: _REFUSED if index in suspects else None)
        return bool(suspects)

    def refusal(self, host: str) -> Reasoning | None:
        """What to store with a reply that came only once files were left out."""
        return Reasoning(self._key, {"sha256": self._refused}, host) if self._refused else None

    def explained(self, failure: Failure) -> Failure:
        """The failure, naming the files that may have caused it."""
        files = [str(file) for each in self.messages for file in each.parts or ()]
        if not files or not _may_be_about_files(failure):
            return failure
        advice = f"the request held {', '.join(files)}, which this model may not take"
        return msgspec.structs.replace(failure, message=f"{failure.message.rstrip('.')}; {advice}")

    def _leave_out(self, problem: Callable[[int, File], str | None]) -> None:
        for index, message in reversed(list(enumerate(self.messages))):
            kept, notes = list[File](), list[str]()
            for file in message.parts or ():
                if why := problem(index, file):
                    notes.append(f"[{file} is not shown: {why}]")
                    self.warnings.append(f"{file}, from earlier, was not sent to the model: {why}")
                else:
                    kept.append(file)
            if notes:
                text = "\n".join(filter(None, [message.content, *notes]))
                self.messages[index] = replace(message, content=text, parts=kept or None)


def _may_be_about_files(failure: Failure) -> bool:
    """Some servers answer 404 or 500 when a model has no vision."""
    if is_overflow(f"{failure.message} [{failure.code}]"):
        return False
    if failure.status in (400, 413, 415, 422):
        return True
    return failure.status in (None, 404, 500) and bool(re.search(_ABOUT_FILES, failure.message))


def _new_messages(messages: Sequence[Message]) -> Container[int]:
    """The indexes of what the model is asked about: the last message, or the last results."""
    start = len(messages)
    while start and messages[start - 1].role == "tool":
        start -= 1
    return range(min(start, len(messages) - 1), len(messages))


def _has_reply(messages: Sequence[Message], index: int) -> bool:
    later: Iterator[str] = (each.role for each in messages[index + 1 :] if each.role != "tool")
    return next(later, None) == "assistant"
