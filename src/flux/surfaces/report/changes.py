"""The diff of a file effect, from the journal alone: the workspace may have moved on, or be gone.

It takes records as they are stored and redacts each side whole, as an edit may hold half a secret.
"""

from base64 import b64decode
from collections.abc import Iterable

from flux.changes import AppendChange, FileChange, Rewrite
from flux.envelope.diffs import diff, with_renames_paired
from flux.exceptions import RunError
from flux.journal.records import Changed, Record, Started
from flux.journal.saved import Saved
from flux.journal.views.command_changes import is_of_folder
from flux.secrets.matcher import mask
from flux.secrets.registry import Secrets
from flux.system.base import Contents, Patch, Replacement
from flux.system.edits import patched


class Diffs:
    """The diffs of a session. It needs every run's records, as an undo writes what one kept."""

    def __init__(self, records: Iterable[Record], secrets: Secrets) -> None:
        self._secrets = secrets
        self._kept: dict[str | None, Saved] = {}
        """The files that the records hold, by hash."""
        for record in records:
            if isinstance(record, Started | Changed) and record.changes:
                saved = _by_path(record.saved)
                written = _by_path(record.written if isinstance(record, Changed) else ())
                for change in (each for each in record.changes if isinstance(each, Rewrite)):
                    for hash, files in ((change.before, saved), (change.after, written)):
                        if change.path in files:
                            self._kept[hash] = files[change.path]

    def of_command(self, changed: Changed) -> str:
        files, notes = [], []
        for change in (each for each in changed.changes if not is_of_folder(each)):
            try:
                sides = self._content(change.before), self._content(change.after)
                if b"\0" in (sides[1] or b""):
                    raise RunError("it is binary")
                files.append(Contents(change.path, *sides))
            except RunError as error:
                notes.append(f"There is no diff of {change.path}: {error}\n")
        diffs = [diff(group, self._secrets) for group in with_renames_paired(files)]
        return str(self._secrets.redact("".join(diffs + notes)))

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


def _by_path(files: Iterable[Saved]) -> dict[str, Saved]:
    return {saved.path: saved for saved in files if saved.content is not None}
