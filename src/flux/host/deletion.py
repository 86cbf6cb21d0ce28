"""Deletes sessions from a store, with all that is kept about them in the Flux home and in memory.

What is outside the store goes first, since only the records say what it is.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, cast

import msgspec

from flux.exceptions import UserError
from flux.journal import session_cache
from flux.journal.cancel import check_no_clean_up
from flux.journal.records import ENDED, Answered, Opened, Record, Snapshotted
from flux.journal.store import Owned, RunInfo, Store, Unverified
from flux.journal.stores.pruning import Pruned
from flux.journal.undo_secrets import undo_secrets_of
from flux.settings.config import PROMPT_HISTORY
from flux.settings.file_io import replace_text
from flux.system.snapshot_pack import FOLDER, Pack
from flux.values import to_json, to_text


class ErasableStore(Store, Protocol):
    """A store that can delete sessions, as each of Flux's own can."""

    def delete(self, sessions: Collection[str], by: str) -> None:
        """Delete them and record who did. Raises `Owned`, and deletes none, if one is live."""

    def forks(self) -> list[tuple[str, str]]:
        """Each session that was forked from another, with that other."""


class PrunableStore(ErasableStore, Protocol):
    def prune(self, before: int, *, by: str = "", dry_run: bool = False) -> Pruned: ...


def delete(store: Store, home: Path, sessions: Collection[str], by: str) -> list[str]:
    """Delete the sessions, and give the forks that still hold copies of their records.

    None is deleted if one is live or has a clean-up due.
    """
    if not hasattr(store, "delete"):
        raise UserError(f"a {type(store).__name__} cannot delete sessions")
    store = cast(ErasableStore, store)
    for info in (info for session in sessions for info in store.recent(session)):
        if store.is_owned(info.session, info.run):
            raise Owned(info.session)
        if info.status not in ENDED:
            with suppress(Unverified):  # Such a run is never resumed, so it cannot clean up.
                check_no_clean_up(store, info)
    forks = _descendants(store.forks(), sessions) if sessions else []
    _remove_copies(store, home, set(sessions))
    store.delete(sessions, by)
    return forks


def prune(store: PrunableStore, home: Path, before: int, by: str) -> Pruned:
    """Delete the finished sessions that were last used at or before this time."""
    _remove_copies(store, home, set(store.prune(before, dry_run=True).sessions))
    return store.prune(before, by=by)


def _descendants(forks: Sequence[tuple[str, str]], sessions: Collection[str]) -> list[str]:
    family = set(sessions)
    while more := {fork for fork, parent in forks if parent in family} - family:
        family |= more
    return sorted(family.difference(sessions))


def _remove_copies(store: Store, home: Path, sessions: set[str]) -> None:
    runs = [i for session in sessions for i in store.runs(session) if i.session == session]
    if not runs:
        return
    if check_key := getattr(store, "check_key", None):
        check_key()  # Without the key the store would refuse, after these copies had gone.
    _remove_prompts(store, home / PROMPT_HISTORY, runs)
    _remove_snapshots(store, home / FOLDER, runs)
    undo_secrets_of(store).remove(sessions.__contains__)
    session_cache.forget(store, sessions)


def _remove_prompts(store: Store, file: Path, runs: Sequence[RunInfo]) -> None:
    """Remove the runs' prompts and answers from the history of the REPL and the TUI."""
    try:
        entries = msgspec.json.decode(file.read_bytes(), type=list[str])
    except (OSError, ValueError, msgspec.DecodeError):
        return
    typed = set()
    for record in _records(store, runs):
        if isinstance(record, Opened) and record.mode == "turn":
            typed.add(record.title.strip())
        elif isinstance(record, Answered):
            typed.add(to_text(record.value).strip())
    if (kept := [entry for entry in entries if entry.strip() not in typed]) != entries:
        replace_text(file, to_json(kept))


def _remove_snapshots(store: Store, folder: Path, runs: Sequence[RunInfo]) -> None:
    """Remove the copies of the workspace that crashes left, unless another run needs them."""
    if not any(folder.glob("[0-9a-f]*")):
        return
    sessions = {info.session for info in runs}
    others = [info for info in store.unfinished() if info.session not in sessions]
    for name in _packs(store, runs) - _packs(store, others):
        with suppress(OSError):  # It is gone, or a live process has it and will remove it.
            Pack.reopen(folder, name).close()


def _packs(store: Store, runs: Sequence[RunInfo]) -> set[str]:
    return {it.id.partition("-")[0] for it in _records(store, runs) if isinstance(it, Snapshotted)}


def _records(store: Store, runs: Sequence[RunInfo]) -> Iterator[Record]:
    for info in runs:
        with suppress(Unverified):  # It must still be possible to delete it.
            yield from store.records(info.session, info.run)
