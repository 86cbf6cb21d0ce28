"""The diff of a file effect, from the journal alone: the workspace may have moved on, or be gone.

It takes records as they are stored and redacts each side whole, as an edit may hold half a secret.
"""

from base64 import b64decode
from collections.abc import Iterable

from flux.changes import AppendChange, FileChange
from flux.envelope.diffs import diff
from flux.exceptions import RunError
from flux.journal.records import Record, Started
from flux.journal.saved import Saved
from flux.secrets.matcher import mask
from flux.secrets.registry import Secrets
from flux.system.base import Contents, Patch, Replacement
from flux.system.edits import patched


class Diffs:
    """The diffs of a session. It needs every run's records, as an undo writes what one kept."""

    def __init__(self, records: Iterable[Record], secrets: Secrets) -> None:
        self._secrets = secrets
        self._kept = {
            change.before: saved
            for record in records
            if isinstance(record, Started)
            for saved in record.saved
            for change in record.changes
            if not isinstance(change, AppendChange) and change.path == saved.path
        }

    def of(self, started: Started) -> str:
        try:
            files = [self._sides(started, change) for change in started.changes]
            text = diff(files, self._secrets)
        except RunError as error:
            text = f"There is no diff: {error}"
        if isinstance(change := started.changes[0], AppendChange) and change.offset:
            text = f"(after its first {change.offset:,} bytes)\n{text}"
        return str(self._secrets.redact(text))

    def _sides(self, started: Started, change: FileChange) -> Contents:
        path, given = change.path, started.input
        if isinstance(change, AppendChange):
            added = str(given.get("content")).encode()
            return Contents(path, None if change.offset is None else b"", added)
        before = self._content(change.before)
        # By the input and not the name, since an alias such as `file_write` has a name of its own.
        if "content" in given:
            return Contents(path, before, given["content"].encode())
        if "old_string" in given or "edits" in given:
            edits = tuple(
                Replacement(edit["old_string"], edit["new_string"], edit.get("replace_all", False))
                for edit in given.get("edits", [given])
            )
            return Contents(path, before, patched(before or b"", Patch(path, edits)))
        if before and change.after and change.after not in self._kept and "length" in given:
            return Contents(path, before, before[: given["length"]])
        return Contents(path, before, self._content(change.after))

    def _content(self, hash: str | None) -> bytes | None:
        if hash is None:
            return None
        saved = self._kept.get(hash) or Saved("")
        if saved.content is None:
            raise RunError("the journal has only the file's hash")
        data = bytearray(b64decode(saved.content) if saved.binary else saved.content.encode())
        for secret in reversed(saved.secrets):
            data[secret.at : secret.at] = mask(secret.name).encode()
        return bytes(data)
