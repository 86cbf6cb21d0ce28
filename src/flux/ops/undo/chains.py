"""Traces one file's changes backwards, from its current state to its state before a run.

Each change must have left exactly what the next one found, and the last one what is there now. A
command's change spans the time from its snapshot to its record, and includes those made meanwhile.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from flux.changes import AppendChange, FileChange, Rewrite, hash_of
from flux.envelope.services import RunServices
from flux.envelope.undo_snapshots import recall
from flux.exceptions import RunError
from flux.journal.records import Changed, Finished, Record, Snapshotted, Started, copied_count
from flux.journal.saved import Saved
from flux.system.base import Copy
from flux.values import hash_bytes

RESTORE_PATH = "restore_path"
"""The operation that undoes a command's change."""


class Link(Struct, frozen=True):
    """One recorded change to a file."""

    index: int
    """The position of its record in the run."""
    change: FileChange
    saved: Saved
    sure: bool
    """False if the change may not have been applied."""
    began: int
    """The position of the record that its old content dates from."""
    of_any_kind: bool = False
    """Whether it may be of a link, a folder or a mode: it is a command's, or undoes one's."""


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
            is_sure = bool(outcome and not outcome.error)
            links[change.path].append(
                Link(index, change, kept, is_sure, index, started.op == RESTORE_PATH)
            )
    for link in _links_of_commands(records):
        if link.index > copied:
            links[link.change.path].append(link)
    return {path: sorted(chain, key=lambda link: link.index) for path, chain in links.items()}


def chains_across(runs: Iterable[Sequence[Record]]) -> dict[str, list[Link]]:
    """The changes of runs that followed each other, with positions as if they were one run."""
    joined: dict[str, list[Link]] = {}
    offset = 0
    for records in runs:
        for path, links in chains(records).items():
            moved = (replace(it, index=it.index + offset, began=it.began + offset) for it in links)
            joined.setdefault(path, []).extend(moved)
        offset += len(records)
    return joined


def _links_of_commands(records: Sequence[Record]) -> Iterator[Link]:
    taken: dict[str, int] = {}
    for index, record in enumerate(records):
        if isinstance(record, Snapshotted):
            taken[record.id] = index
        elif isinstance(record, Changed):
            saved, began = {each.path: each for each in record.saved}, taken.get(record.snapshot)
            for change in record.changes:
                kept = saved.get(change.path, Saved(change.path))
                yield Link(index, change, kept, True, began or index, of_any_kind=True)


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
        later: Link | None = None
        for link in reversed(links):
            if later and link.began > later.began:
                continue
            if (later and link.index > later.began) or await self._left(link, links, version):
                version, later = _before(version, link), link
            # A command's snapshot may have been taken as the step before it was under way.
            elif (not link.sure or (later and later.began < later.index)) and await self._is_before(
                version, link.change
            ):
                continue
            elif await self._is_untouched(present, links[0].change):
                return Walk(now, now, present, has_changed=False)
            else:
                when = "since" if version is present else "between two steps of"
                raise RunError(f"it has changed {when} the run")
        then = await self._hash(version)
        has_changed = (now, present and present.mode) != (then, version and version.mode)
        return Walk(now, then, version, has_changed)

    async def _left(self, link: Link, links: Sequence[Link], version: Version | None) -> bool:
        """Whether the link left that version, or a change made while its files were compared."""
        if await self._is_after(version, link.change):
            return True
        if link.began == link.index:
            return False
        during = [each for each in links if link.began < each.index < link.index]
        return bool(during) and await self._is_after(version, during[-1].change)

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
            case Version(link=None) if self._copy and self._copy.kind != "file":
                return hash_of(self._copy.kind, self._copy.content or b"")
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
            keeps_mode = after and link.saved.mode is None
            return Version(link, mode=after.mode if after and keeps_mode else link.saved.mode)
    return None
