"""The sandbox's mount table. The deepest entry above a path decides the access to it.

A read-only or hidden path stays so: no folder above it can be renamed, and if it is missing it
cannot be created.
"""

import fcntl
import os
import resource
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Literal, TypeAlias

from flux.exceptions import Denied, RunError
from flux.system.environment import within
from flux.system.process_tree import Descriptor
from flux.system.user_namespaces import no_user_namespaces

Access: TypeAlias = Literal["read", "write", "scratch", "hidden"]

MAX_MOUNTS = 2500
"""Bubblewrap takes 9,000 arguments."""
_CROWDED = 300
"""Each mount takes bubblewrap longer than the one before."""

# The sticky bit tells a placeholder from a folder of the user's, also after a crash.
_PLACEHOLDER_MODE = stat.S_ISVTX | 0o755


class Mounts:
    """A mount table under construction. Its placeholder folders last as long as `held`."""

    def __init__(self, held: ExitStack) -> None:
        self._held = held
        self._table: dict[str, Access] = {"/": "scratch"}
        self._links: dict[str, str] = {}
        self._sources: dict[str, str] = {}
        self._copies: dict[str, bytes] = {}
        self._limited: set[str] = set()

    def __contains__(self, path: str) -> bool:
        return path in self._table

    def access(self, path: str) -> Access:
        """What a real, absolute path gets."""
        return self._table[self._mount_of(path)]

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

    def limit(self, real: str, access: Literal["read", "hidden"]) -> None:
        """Hide or freeze a real path that a rule covers, with all that is mounted beneath it."""
        wider = ("write",) if access == "read" else ("write", "read")
        if os.path.isdir(real):
            for at in [at for at in self._table if at.startswith(f"{real}/")]:
                if access == "hidden" or self._table[at] == "write":
                    del self._table[at]
        if self.access(real) in wider and os.path.exists(real):
            self._table[real] = access
            self._limited.add(real)

    def replace(self, real: str, content: bytes) -> None:
        """Show a copy of a read-only file, which belongs to the user."""
        self._copies[real] = content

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
        """Bubblewrap's arguments for the mounts, and for keeping a command from dropping them."""
        if len(self._limited) > _CROWDED:
            self._cover_crowded_folders()
        pins = self._pins()
        if len(self._table) + sum(map(len, pins.values())) > MAX_MOUNTS:
            raise Denied(
                f"the rules on paths cover files in too many places for the sandbox, which holds"
                f" {MAX_MOUNTS:,} mounts; write rules that name their folders"
            )
        words, sealed = [], ["/"]
        for path, access in sorted(self._table.items())[1:]:
            if access in ("read", "write"):
                words += self._bind(path, access)
                if path in pins:
                    # Mounted over again, so that a file can still be renamed out of a pin.
                    words += [word for pin in pins[path] for word in ("--tmpfs", pin)]
                    words += self._bind(path, access)
            elif access == "scratch" and path in self._sources:
                words += ["--bind", self._sources[path], path]
            elif os.path.isdir(path):
                words += ["--tmpfs", path]
                sealed += [path] if access == "hidden" else []
            else:
                words += ["--ro-bind", os.devnull, path]
        for path, content in self._copies.items():
            if self.access(path) == "read":
                words += ["--ro-bind-data", self._hold(_in_memory(content)), path]
        for link, target in self._links.items():
            if not self.shows(link):
                words += ["--symlink", target, link]
        words += [word for path in sealed for word in ("--remount-ro", path)]
        if program := no_user_namespaces():
            return [*words, "--add-seccomp-fd", self._hold(_in_memory(program))]
        return [*words, "--unshare-user", "--disable-userns"]

    def _pins(self) -> dict[str, list[str]]:
        """For each writable mount, its folders that lie above another mount, the deepest first.

        Each becomes a mount point, since that cannot be renamed.
        """
        pins: dict[str, list[str]] = {}
        above = {folder for path in self._table for folder in _upwards(path)} - self._table.keys()
        for folder in sorted(above, reverse=True):
            if self._table[mount := self._mount_of(folder)] == "write":
                pins.setdefault(mount, []).append(folder)
        return pins

    def _mount_of(self, path: str) -> str:
        return next(at for at in _upwards(path) if at in self._table)

    def _bind(self, path: str, access: Access) -> list[str]:
        option = "--ro-bind" if access == "read" else "--bind"
        if path not in self._limited:
            return [option, path, path]
        # By descriptor, since a running command could put a link to anywhere in its place.
        _allow_descriptors(len(self._limited))
        descriptor = self._hold(os.open(path, os.O_PATH | os.O_NOFOLLOW))
        is_link = stat.S_ISLNK(os.fstat(int(descriptor)).st_mode)
        if is_link or os.readlink(f"/proc/self/fd/{descriptor}") != path:
            raise RunError(f"{path} was replaced while the sandbox was being set up; try again")
        return [f"{option}-fd", descriptor, path]

    def _hold(self, descriptor: int) -> Descriptor:
        self._held.callback(os.close, descriptor)
        return Descriptor(descriptor)

    def _cover_crowded_folders(self) -> None:
        """Where most of a folder has one limit, mount the folder so, and the rest as it was."""
        groups: dict[tuple[str, Access], set[str]] = {}
        for path in self._limited & self._table.keys():
            groups.setdefault((os.path.dirname(path), self._table[path]), set()).add(path)
        for (folder, access), paths in sorted(groups.items(), key=lambda it: -len(it[1])):
            if len(self._limited) <= _CROWDED:
                break
            others = {os.path.join(folder, name) for name in os.listdir(folder)} - paths
            if len(others) + 1 >= len(paths) or folder in self._limited:
                continue
            for other in others - self._table.keys():
                if os.path.islink(other):
                    self._links[other] = os.readlink(other)
                else:
                    self._table[other] = self.access(other)
                    self._limited.add(other)
            for path in paths:
                del self._table[path]
            self._table[folder] = access
            self._limited -= paths
            self._limited.add(folder)


def _in_memory(content: bytes) -> int:
    descriptor = os.memfd_create("sandbox")
    os.pwrite(descriptor, content, 0)
    return descriptor


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := min(4 * count, hard)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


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
