"""Traces one file's changes backwards, from its current state to its state before a run.

Each change must have left exactly what the next one found, and the last one what is there now.
"""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from flux.changes import AppendChange, FileChange, Rewrite
from flux.envelope.services import RunServices
from flux.envelope.undo_snapshots import recall
from flux.exceptions import RunError
from flux.journal.records import Finished, Record, Started, copied_count
from flux.journal.saved import Saved
from flux.system.base import Copy
from flux.values import hash_bytes


class Link(Struct, frozen=True):
    """One recorded change to a file."""

    index: int
    """The position of its start record in the run."""
    change: FileChange
    saved: Saved
    sure: bool
    """False if the change may not have been applied."""


class Version(Struct, frozen=True):
    """A file's content: the first `length` bytes of what `link` saved, or of the file on disk."""

    link: Link | None = None
    length: int | None = None
    mode: int | None = None


class Walk(Struct, frozen=True):
    """The result of tracing a file's changes. None means that there is no file."""

    now: str | None
    """The file's current hash."""
    then: str | None
    """Its hash before the run."""
    was: Version | None
    """Where to get the content that it had before the run."""
    has_changed: bool


def chains(records: Sequence[Record]) -> dict[str, list[Link]]:
    """A run's changes, by file."""
    outcomes = {record.step: record for record in records if isinstance(record, Finished)}
    # Steps that a fork copied belong to its parent, and are undone there.
    copied = copied_count(records)
    starts = [(n, r) for n, r in enumerate(records) if isinstance(r, Started) and n > copied]
    latest = {started.step: index for index, started in starts}
    links = defaultdict(list)
    for index, started in starts:
        outcome = outcomes.get(started.step) if latest[started.step] == index else None
        if outcome and outcome.error and outcome.error.kind == "denied":
            continue
        saved = {each.path: each for each in started.saved}
        for change in started.changes:
            kept = saved.get(change.path, Saved(change.path))
            links[change.path].append(
                Link(index, change, kept, bool(outcome and not outcome.error))
            )
    return links


def saved_bytes(run: RunServices, link: Link) -> bytes:
    assert isinstance(link.change, Rewrite)
    return recall(link.saved, link.change.before, run.secrets, run.journal.store)


class Walker:
    """Checks one file's chain of changes against the file on disk."""

    def __init__(self, run: RunServices, path: str, copy: Copy | None) -> None:
        self._run, self._path, self._copy = run, path, copy
        self._recalled: tuple[int, bytes] | None = None

    async def walk(self, links: Sequence[Link], restored: FileChange | None) -> Walk:
        """Raises `RunError` if the chain is broken. `restored` is an earlier undo's change."""
        present = version = Version(mode=self._copy.mode) if self._copy else None
        now = await self._hash(present)
        if restored and await self._is_after(present, restored):
            return Walk(now, now, present, has_changed=False)
        for link in reversed(links):
            if await self._is_after(version, link.change):
                version = _before(version, link)
            elif not link.sure and await self._is_before(version, link.change):
                continue
            elif await self._is_untouched(present, links[0].change):
                return Walk(now, now, present, has_changed=False)
            else:
                when = "since" if version is present else "between two steps of"
                raise RunError(f"it has changed {when} the run")
        then = await self._hash(version)
        has_changed = (now, present and present.mode) != (then, version and version.mode)
        return Walk(now, then, version, has_changed)

    async def _is_after(self, version: Version | None, change: FileChange) -> bool:
        if isinstance(change, Rewrite):
            return await self._hash(version) == change.after
        start = change.offset or 0
        if version is None or self._size(version) != start + change.length:
            return False
        return await self._hash_from(version, start) == change.added

    async def _is_untouched(self, present: Version | None, first: FileChange) -> bool:
        """Whether it is surely as the run found it. An old length alone does not show that."""
        is_certain = isinstance(first, Rewrite) or not first.offset
        return is_certain and await self._is_before(present, first)

    async def _is_before(self, version: Version | None, change: FileChange) -> bool:
        if isinstance(change, Rewrite):
            return await self._hash(version) == change.before
        return (version and self._size(version)) == change.offset

    async def _hash(self, version: Version | None) -> str | None:
        match version:
            case None:
                return None
            case Version(link=Link(change=Rewrite(before=before)), length=None):
                return before
        return await self._hash_from(version, 0)

    async def _hash_from(self, version: Version, start: int) -> str:
        data, end = self._bytes(version), self._size(version)
        if data is None:
            return await self._run.system.hash(self._path, start, end)
        return hash_bytes(data[start:end])

    def _size(self, version: Version) -> int:
        if version.length is not None:
            return version.length
        return (
            self._copy.size if self._copy and not version.link else len(self._bytes(version) or b"")
        )

    def _bytes(self, version: Version) -> bytes | None:
        """None for a file on disk that is too large to hold."""
        if version.link is None:
            return self._copy.content if self._copy else None
        if self._recalled is None or self._recalled[0] != version.link.index:
            self._recalled = version.link.index, saved_bytes(self._run, version.link)
        return self._recalled[1]


def _before(after: Version | None, link: Link) -> Version | None:
    match link.change:
        case AppendChange(offset=int(offset)) if after:
            return replace(after, length=offset)
        case Rewrite(before=str()):
            return Version(link, mode=after.mode if after else link.saved.mode)
    return None
