"""Tracks the file contents that each conversation saw, so a model overwrites nothing unseen.

This is a view of the journal. A model's read leaves a `Decided` record with the file's hash, and
its own changes are in their start records. A hash of None stands for no file.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from flux.changes import AppendChange, FileChange, Rewrite
from flux.envelope.operation import Call
from flux.exceptions import RunError
from flux.journal.journal import Journal
from flux.journal.records import MODEL_CALL, Changed, Decided, Finished, Opened, Record, Started
from flux.journal.session_cache import folded
from flux.system.base import Delete, Write
from flux.values import Object

Hashes = dict[str, str | None]

_REFUSAL = (
    "'{path}' {why}, so it was left alone. Read all of it first, and keep what is new there;"
    " or use an edit, which leaves the rest as it is"
)
_CHANGED = "has changed since you last saw it (by the user, a command or another agent)"
_APPEARED = "has been created since you found it missing"
_BY_ANOTHER = "was written by another agent while you worked, and you have not read it"
_BY_A_COMMAND = "was written by a command, and you have not read it"


def note_read(call: Call, whole: Mapping[str, str | None], partly: Mapping[str, str] = {}) -> None:
    """Record the hashes of the files that a model's call shows it, by real path."""
    if use := call.site.use:
        _record(call, {"seen": dict(whole), "partly": dict(partly), "reply": use.reply})


async def note_appends(call: Call) -> None:
    """For a model's append to a file that it has seen, as `AppendChange` lacks the whole hash."""
    if call.site.use is None:
        return
    for change in call.changes:
        if isinstance(change, AppendChange) and change.offset is not None:
            path, reply = change.path, call.site.use.reply
            if _seen_files(call).has_read(reply, path):
                ends = change.offset, change.offset + change.length
                hashes = [await _hash_up_to(call, path, end) for end in ends]
                if all(hashes):
                    _record(call, {"grown": {path: hashes}, "reply": reply})


def _record(call: Call, value: Object) -> None:
    redact = call.run.secrets.redact
    # Only paths are redacted: a short secret may occur in a hash by chance.
    hashes = {
        key: {redact(path): found for path, found in files.items()}
        for key, files in value.items()
        if isinstance(files, dict)
    }
    call.run.journal.append(Decided(f"{call.site.step}/seen", value | hashes))


class UnseenChanges:
    """Checks the file actions of one batch, in order."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._is_needed = any(map(_overwrites, calls))
        self._unseen: dict[str, str | None] = {}
        """For each file that the batch has touched so far, why its content is new to the model."""

    async def refusal(self, call: Call, changes: Sequence[FileChange]) -> str | None:
        """What to tell a model whose call would replace or delete content that is new to it."""
        if not self._is_needed:
            return None
        for change in changes:
            if change.path not in self._unseen:
                self._unseen[change.path] = await _why_unseen(call, change)
        match changes:
            case [source, target]:
                self._unseen |= {source.path: None, target.path: self._unseen[source.path]}
            case [Rewrite(path, before, after)] if before != after and _overwrites(call):
                if why := self._unseen[path]:
                    return _REFUSAL.format(path=path, why=why)
        return None


def _overwrites(call: Call) -> bool:
    files = call.operation.files
    return bool(call.site.use and files and isinstance(files.action(call), Write | Delete))


async def _why_unseen(call: Call, change: FileChange) -> str | None:
    found = change.before if isinstance(change, Rewrite) else change.offset
    if found is None or call.site.use is None:
        return None
    files, reply = _seen_files(call), call.site.use.reply
    seen = files.seen_by(reply)
    if change.path not in seen:
        if files.is_new_to(reply, change.path):
            return _BY_ANOTHER
        # Clearing away what a command left behind needs no look at it.
        is_removal = isinstance(change, Rewrite) and change.after is None
        return _BY_A_COMMAND if change.path in files.by_commands and not is_removal else None
    if seen[change.path] is None:
        return _APPEARED
    if isinstance(found, int):
        found = await _hash_up_to(call, change.path, found)
    return None if found == seen[change.path] else _CHANGED


async def _hash_up_to(call: Call, path: str, end: int) -> str | None:
    try:
        return await call.run.system.hash(path, 0, end)
    except RunError:
        return None


class _Conversation:
    def __init__(self, began: int = 0) -> None:
        self.began = began
        self.seen: Hashes = {}
        self.unanswered: list[tuple[Hashes, Hashes]] = []
        """The whole and the partial reads whose results the model has not replied to yet."""

    def replied(self) -> None:
        """Count pending reads as seen. A write in the same reply as a read could not use it."""
        for whole, partly in self.unanswered:
            self.seen |= whole
            for path, found in partly.items():  # A part does not show what changed elsewhere.
                self.seen[path] = self.seen.get(path) or found
        self.unanswered.clear()

    def changed(self, changes: Sequence[FileChange]) -> None:
        """An edit of a file that had changed unseen leaves that change unseen."""
        match changes:
            case [Rewrite(source, moved), Rewrite(target)]:
                self.seen |= {source: None, target: self.seen.get(source, moved)}
            case [AppendChange(path, None, _, added)]:
                self.seen[path] = added
            case [Rewrite(path, before, after)]:
                if before in (None, after) or self.seen.get(path, before) == before:
                    self.seen[path] = after
                # A read earlier in this reply has shown the file as the change found it.
                self.unanswered = [
                    (_updated(whole, path, before, after), _updated(part, path, before, after))
                    for whole, part in self.unanswered
                ]


def _updated(hashes: Hashes, path: str, before: str | None, after: str | None) -> Hashes:
    return hashes | {path: after} if path in hashes and hashes[path] == before else hashes


class _SeenFiles:
    """The file hashes that each conversation saw. Only the main one outlasts its run."""

    def __init__(self) -> None:
        self._clock = 0
        self._threads: dict[str, _Conversation] = {"": _Conversation()}
        self._replies: defaultdict[str, _Conversation] = defaultdict(_Conversation)
        """The conversation of each model call, by its step."""
        self._times: dict[str, int] = {}
        """When each model call ended, and when each other step was asked for."""
        self._changes: dict[str, Sequence[FileChange]] = {}
        self._written: dict[str, tuple[int, _Conversation]] = {}
        """When a model last changed each file, and in which conversation."""
        self.by_commands: set[str] = set()
        """The files that a command has changed."""

    def seen_by(self, reply: str) -> Hashes:
        return self._replies[reply].seen

    def has_read(self, reply: str, path: str) -> bool:
        own = self._replies[reply]
        return path in own.seen or any(path in files for read in own.unanswered for files in read)

    def is_new_to(self, reply: str, path: str) -> bool:
        """Whether another conversation has changed the file since this one began."""
        own = self._replies[reply]
        when, writer = self._written.get(path, (0, own))
        return writer is not own and when > own.began

    def take(self, record: Record) -> None:
        self._clock += 1
        match record:
            case Opened():
                self._threads = {"": self._threads[""]}
                for by_step in (self._replies, self._times, self._changes):
                    by_step.clear()
            case Started(step=step, use=use) if not record.changes:
                # Sub-agents that one reply asks for begin together, whichever runs first.
                self._times[step] = self._times.get(use.reply, 0) if use else self._clock
            case Started(step=step) if record.use:
                self._changes[step] = record.changes
            case Finished(input={"thread": str(thread)}, error=None) if record.op == MODEL_CALL:
                if thread not in self._threads:
                    self._threads[thread] = _Conversation(self._times.get(thread, self._clock))
                self._threads[thread].replied()
                self._replies[record.step] = self._threads[thread]
                self._times[record.step] = self._clock
            case Finished(step=step, error=None) if record.use and step in self._changes:
                conversation, changes = self._replies[record.use.reply], self._changes.pop(step)
                conversation.changed(changes)
                self._written |= {change.path: (self._clock, conversation) for change in changes}
            case Changed():
                self.by_commands.update(change.path for change in record.changes)
            case Decided(value={"seen": whole, "partly": partly, "reply": reply}):
                self._replies[reply].unanswered.append((whole, partly))
            case Decided(value={"grown": grown, "reply": reply}):
                for path, hashes in grown.items():
                    self._replies[reply].changed([Rewrite(path, *hashes)])


class _View:
    """Keeps `_SeenFiles` up to date. It reads no record until a model changes a file."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._read = journal, 0
        self._seen_files = folded(journal, _SeenFiles)

    def current(self) -> _SeenFiles:
        for record in self._journal.records[self._read :]:
            self._seen_files.take(record)
        self._read = len(self._journal.records)
        return self._seen_files


def _seen_files(call: Call) -> _SeenFiles:
    return call.run.journal.view(_View).current()
