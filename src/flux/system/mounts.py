"""The sandbox's mount table. The deepest entry above a path decides the access to it.

A read-only or hidden path stays so: no folder above it can be renamed, and if it is missing it
cannot be created.
"""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Literal, TypeAlias

from flux.system.environment import within

Access: TypeAlias = Literal["read", "write", "scratch", "hidden"]

# The sticky bit tells a placeholder from a folder of the user's, also after a crash.
_PLACEHOLDER_MODE = stat.S_ISVTX | 0o755


class Mounts:
    """A mount table under construction. Its placeholder folders last as long as `held`."""

    def __init__(self, held: ExitStack) -> None:
        self._held = held
        self._table: dict[str, Access] = {"/": "scratch"}
        self._links: dict[str, str] = {}
        self._sources: dict[str, str] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._table

    def access(self, path: str) -> Access:
        """What a real, absolute path gets."""
        return next(self._table[at] for at in _upwards(path) if at in self._table)

    def shows(self, path: str) -> bool:
        return self.access(path) in ("read", "write")

    def put(self, path: str, access: Access) -> None:
        """Mount it where it really is, and keep the links that lead there."""
        if not os.path.exists(path):
            return
        real = os.path.realpath(path)
        if real != "/":
            self._table[real] = access
        if real != path:
            for link in filter(os.path.islink, _upwards(path)):
                folder, name = os.path.split(link)
                self._links[os.path.join(os.path.realpath(folder), name)] = os.path.realpath(link)

    def lend(self, source: str, target: str) -> None:
        """Mount a writable folder at another path, where it takes the place of a scratch one."""
        real = os.path.realpath(target)
        self._table[real], self._sources[real] = "scratch", source

    def uncover(self, path: str) -> None:
        if os.path.exists(path):
            real = os.path.realpath(path)
            if not self.shows(real):
                self.put(path, "read")
            elif real != path:
                self.put(path, self.access(real))

    def freeze(self, path: str) -> None:
        if self.access(os.path.realpath(path)) == "write":
            self.put(path, "read")

    def hide(self, path: str) -> None:
        """Hide it, with all that was uncovered beneath it."""
        real = os.path.realpath(path)
        self._table = {
            at: access for at, access in self._table.items() if at == "/" or not within(at, real)
        }
        if self.shows(real):
            self.put(real, "hidden")

    def reserve(self, path: str) -> None:
        """Keep a missing path from being created, by mounting an empty read-only folder there."""
        real = os.path.realpath(path)
        if self.access(real) != "write":
            return
        first = next(at for at in _upwards(real) if os.path.exists(os.path.dirname(at)))
        above = (at for at in _upwards(first) if self.access(at) == "write")
        blocker = next(filter(_is_placeholder, above), None if os.path.exists(first) else first)
        if blocker and not os.statvfs(os.path.dirname(blocker)).f_flag & os.ST_RDONLY:
            self._held.enter_context(_placeholder(blocker))
            self.freeze(blocker)

    def arguments(self) -> list[str]:
        # A mount point cannot be renamed, so each writable folder above a guarded one becomes one.
        pins: dict[str, Access] = {
            folder: "write"
            for path in self._table
            for folder in _upwards(path)
            if self.access(folder) == "write"
        }
        words, sealed = [], ["/"]
        for path, access in sorted((pins | self._table).items())[1:]:
            if access in ("read", "write"):
                words += ["--ro-bind" if access == "read" else "--bind", path, path]
            elif access == "scratch" and path in self._sources:
                words += ["--bind", self._sources[path], path]
            elif os.path.isdir(path):
                words += ["--tmpfs", path]
                sealed += [path] if access == "hidden" else []
            else:
                words += ["--ro-bind", os.devnull, path]
        for link, target in self._links.items():
            if not self.shows(link):
                words += ["--symlink", target, link]
        return words + [word for path in sealed for word in ("--remount-ro", path)]


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path != (path := os.path.dirname(path)):
        yield path


def _is_placeholder(path: str) -> bool:
    try:
        mode = os.lstat(path).st_mode
        is_marked = stat.S_ISDIR(mode) and mode & (stat.S_ISVTX | stat.S_IWOTH) == stat.S_ISVTX
        return is_marked and not os.listdir(path)
    except OSError:
        return False


@contextmanager
def _placeholder(path: str) -> Iterator[None]:
    """Hold a placeholder folder. Removing it unmounts it everywhere, so its last user does that."""
    while (folder := _share(path)) is None:
        pass
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rmdir(path)
        os.close(folder)


def _share(path: str) -> int | None:
    """Make or join a placeholder. None means that its last user has just removed it."""
    with suppress(FileExistsError):
        os.mkdir(path, _PLACEHOLDER_MODE)
    with suppress(FileNotFoundError), ExitStack() as opened:
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        opened.callback(os.close, folder)
        fcntl.flock(folder, fcntl.LOCK_SH)
        if os.path.samestat(os.fstat(folder), os.lstat(path)):
            opened.pop_all()
            return folder
    return None
