"""The secrets cut out of saved files. Undo needs them, and the journal must not hold them.

Each is a file named for its session and its label, which only its owner can read and which goes
with its session. They stay on the machine that ran the session, wherever its workspace is.
"""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeAlias
from weakref import WeakKeyDictionary

from flux.exceptions import RunError
from flux.journal.store import Store
from flux.journal.stores.memory import MemoryStore
from flux.values import hash_bytes

FOLDER = "undo-secrets"


class InMemory:
    def __init__(self) -> None:
        self._by_session: dict[str, dict[str, bytes]] = {}

    def keep(self, session: str, spellings: Mapping[str, bytes]) -> None:
        self._by_session.setdefault(session, {}).update(spellings)

    def find(self, labels: Collection[str]) -> dict[str, bytes]:
        every = self._by_session.values()
        return {label: kept[label] for kept in every for label in labels if label in kept}

    def remove(self, is_gone: Callable[[str], bool]) -> None:
        for session in [*filter(is_gone, self._by_session)]:
            del self._by_session[session]


class OnDisk:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def create(self) -> None:
        """Make the folder. Git ignores it, since a store may be inside a repository."""
        if not (self._folder / ".gitignore").exists():
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n")
            _sync(self._folder.parent)

    def keep(self, session: str, spellings: Mapping[str, bytes]) -> None:
        """Write the secrets and sync them to disk. Raises `RunError` if that fails."""
        try:
            self.create()
            for label, spelling in spellings.items():
                if not (file := self._folder / f"{session}.{label}").exists():
                    _write(file, spelling)
            _sync(self._folder)
        except OSError as error:
            raise RunError(
                "nothing was changed, because what undo needs cannot be kept in"
                f" {self._folder}: {error.strerror}"
            ) from None

    def find(self, labels: Collection[str]) -> dict[str, bytes]:
        """Look in every session's files, since a fork has the earlier runs of its parent."""
        found = {}
        for file in self._folder.glob("*.*"):
            if (label := file.suffix[1:]) in labels:
                with suppress(OSError):
                    found[label] = file.read_bytes()
        return found

    def remove(self, is_gone: Callable[[str], bool]) -> None:
        """Delete the secrets of the sessions that are gone."""
        for file in self._folder.glob("*.*"):
            if file.suffix and is_gone(file.stem):
                file.unlink(missing_ok=True)


UndoSecrets: TypeAlias = InMemory | OnDisk

_by_store: WeakKeyDictionary[Store, UndoSecrets] = WeakKeyDictionary()


def undo_secrets_of(store: Store) -> UndoSecrets:
    """A store's undo secrets: in memory, unless `place_undo_secrets` has given them a folder."""
    return _by_store.setdefault(store, InMemory())


def place_undo_secrets(store: Store, home: Path) -> tuple[Path, ...]:
    """Keep a lasting store's secrets beside its files or, if it has none, in the Flux home.

    Gives all the paths that operations and sandboxed commands must not reach.
    """
    if isinstance(store, MemoryStore):
        return (home,)
    if paths := getattr(store, "paths", ()):
        folder = Path(paths[0]).parent / FOLDER
    else:
        name = str(getattr(store, "name", type(store).__name__))
        folder = home / f"{FOLDER}-{hash_bytes(name.encode())[:12]}"
    secrets = _by_store[store] = OnDisk(folder)
    if hasattr(store, "name"):  # A shared store may have been pruned from another machine.
        with suppress(OSError):
            secrets.remove(cache(lambda session: not store.recent(session)))
    if keys := getattr(store, "keys", None):
        paths = (*paths, *keys.paths)
    if folder.is_relative_to(home):
        return (home, *paths)
    with suppress(OSError):  # Made now, or a command that is already running would see it appear.
        secrets.create()
    return (home, *paths, folder)


def _write(file: Path, content: bytes) -> None:
    """Write atomically. A draft that a crash leaves has its session's name, and is pruned."""
    import tempfile

    descriptor, draft = tempfile.mkstemp(prefix=f"{file.stem}.draft", dir=file.parent)
    with open(descriptor, "wb") as opened:
        opened.write(content)
        opened.flush()
        os.fsync(descriptor)
    os.replace(draft, file)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
