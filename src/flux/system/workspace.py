"""The workspace's path guard: nothing outside its folders, or in a hidden one, is opened.

A path has one resolved name, which is relative to the root: in an outer folder it starts with `..`.

`resolve` follows links by name and opens no file. All else descends from the root one open folder
at a time and follows no link, so a link that is swapped in between the two is refused.
"""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from flux.exceptions import Denied, RunError
from flux.regexes import lazy_regex
from flux.system.base import SymlinkInPath
from flux.system.drafts import DRAFT_FOLDER
from flux.system.files import Entry, NotAFolder, read_whole, translate_os_errors
from flux.system.outer_folders import NO_OUTER_FOLDERS, OuterFolders
from flux.system.protected_paths import CONFIG_REASON, GIT_REASON, fold, write_protection
from flux.values import excerpt

MAX_LINKS = 40
MAX_PATH_LENGTH = 4096

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_DRAFT = lazy_regex(f"/{DRAFT_FOLDER.pattern}/")


class Workspace:
    """A root folder, and the only way to open the paths under it."""

    def __init__(
        self, root: Path, hidden: Sequence[Path], outer: OuterFolders = NO_OUTER_FOLDERS
    ) -> None:
        self.root, self.outer, self._hidden_folders = os.path.realpath(root), outer, hidden
        self._outer_roots = sorted(filter(None, (outer.repository, *outer.added)), key=len)
        self.cleaned_folders: set[str] = set()
        """The folders that have been cleared of abandoned drafts."""
        self._prefix = _as_prefix(self.root)
        self._hidden = tuple(
            fold(_as_prefix(spell(folder)))
            for folder in hidden
            for spell in (os.path.abspath, os.path.realpath)
        )

    def resolve(self, path: str, *, follow: bool = True) -> tuple[str, ...]:
        _check_spelling(path)
        *aliases, real = map(self._relative, self._trace(path, follow))
        if real is None:
            raise Denied(f"'{path}' is outside the workspace")
        names = dict.fromkeys(name for name in aliases if name is not None and name != real)
        for name in (*names, real):
            if self.hides(name):
                raise _hidden(path)
            if not is_utf8(name):
                raise Denied(f"'{path}' leads to a name that is not valid UTF-8")
        return (*names, real)

    def hides(self, path: str) -> bool:
        folded = fold(f"{self.absolute(path)}/")
        return folded.startswith(self._hidden) or _DRAFT.search(folded) is not None

    def absolute(self, path: str) -> str:
        """The absolute name of a resolved path."""
        return posixpath.normpath(self._prefix + path) if is_outer(path) else self._prefix + path

    def holding(self, path: str) -> tuple["Workspace", str]:
        """The outer folder that holds such a path, as a workspace, and the path's name there."""
        self.check(path)
        root, names = self._start(path)
        return Workspace(Path(root), self._hidden_folders), "/".join(names)

    def writable_parts(self) -> Iterator["Workspace"]:
        """The root, and then the added folders as workspaces. No two of them share a file."""
        yield self
        for folder in self.outer.added:
            others = (other for other in (self.root, *self.outer.added) if other != folder)
            if _first_holding(others, folder) is None:
                yield Workspace(Path(folder), [*self._hidden_folders, Path(self.root)])

    def check_worked_in(self, path: str) -> None:
        """Refuse a resolved path that may only be read."""
        if is_outer(path) and _first_holding(self.outer.added, self.absolute(path)) is None:
            raise Denied(
                f"'{path}' is outside the workspace, and can only be read; the user can add its"
                " folder with --add-dir"
            )

    def check(self, path: str) -> None:
        """Refuse a path that `resolve` could not have returned."""
        _check_spelling(path)
        if is_outer(path):
            is_resolved = self._relative(self.absolute(path)) == path
        else:
            is_resolved = path == "." or {"", ".", ".."}.isdisjoint(path.split("/"))
        if not is_resolved:
            raise Denied(f"'{path}' is not a resolved path inside the workspace")
        if self.hides(path):
            raise _hidden(path)

    def is_plain(self, path: str) -> bool:
        """Whether it is its own real name, unless there is a link in it."""
        try:
            self.check(path)
        except Denied:
            return False
        return True

    def root_lacks(self, path: str) -> bool:
        """Whether it is a plain name that is surely not in the root. It takes one system call."""
        if "/" in path or not path.isascii():
            return False
        self.check(path)
        try:
            os.lstat(self._prefix + path)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def check_writable(self, path: str) -> None:
        self.check(path)
        self.check_worked_in(path)
        if reason := write_protection(path) or self._protection_elsewhere(path):
            raise Denied(f"'{path}' cannot be written: {reason}")

    @contextmanager
    def entry(self, path: str, *, make_folders: bool = False) -> Iterator[Entry]:
        """The entry of `path` in its open folder. An `OSError` in the body becomes a `RunError`."""
        self.check(path)
        self._check_stored_spelling(path)
        root, (*folders, name) = self._start(path)
        with translate_os_errors(path):
            folder = self._descend(root, folders, path, make_folders)
            try:
                yield Entry(folder, name, path, self.root)
            finally:
                os.close(folder)

    @contextmanager
    def folder(self, path: str) -> Iterator[int]:
        self.check(path)
        self._check_stored_spelling(path)
        with translate_os_errors(path):
            folder = self._descend(*self._start(path), path, make=False)
            try:
                yield folder
            finally:
                os.close(folder)

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        with self.entry(path) as entry, entry.open() as file:
            yield file

    def read(self, path: str) -> bytes:
        with self.entry(path) as entry, entry.open() as file:
            return read_whole(file, path)

    def _start(self, path: str) -> tuple[str, list[str]]:
        """The folder from which a checked path is opened, and the steps from there."""
        if not is_outer(path):
            return self.root, path.split("/")
        root = _first_holding(self._outer_roots, absolute := self.absolute(path))
        assert root is not None
        return root, posixpath.relpath(absolute, root).split("/")

    def _check_stored_spelling(self, path: str) -> None:
        """Refuse another spelling of a name on disk, which like a link must be resolved first."""
        if not _has_other_spellings(path):
            return
        folder = self.root
        for name in path.split("/"):
            if _stored_name(folder, name) != name:
                raise SymlinkInPath(f"'{path}' is on disk under another Unicode spelling")
            folder = posixpath.join(folder, name)

    def _descend(self, root: str, names: list[str], path: str, make: bool) -> int:
        """The last of those folders, opened. The caller closes it."""
        folder = os.open(root, _FOLDER)
        try:
            for depth, name in enumerate(names, 1):
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                        os.fsync(folder)
                try:
                    parent, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
                except NotADirectoryError:
                    obstacle = Entry(folder, name, "/".join(names[:depth]))
                    obstacle.status()  # A link fails in the same way, and this refuses it.
                    raise NotAFolder(path, obstacle.path) from None
                os.close(parent)
        except BaseException:
            os.close(folder)
            raise
        return folder

    def _trace(self, path: str, follow: bool) -> list[str]:
        """The absolute name as it stands at each link or respelling, and then the real one."""
        reached = "/" if path.startswith("/") else self.root
        ahead = _steps(path)
        names: list[str] = []
        while ahead:
            name, *ahead = ahead
            if (stored := _stored_name(reached, name)) != name:
                names.append(posixpath.normpath(posixpath.join(reached, name, *ahead)))
            here = posixpath.normpath(posixpath.join(reached, stored))
            target = _link_target(here) if ahead or follow else None
            if target is None:
                reached = here
                continue
            if len(names) >= MAX_LINKS:
                raise Denied(f"'{path}' goes through a loop, or over {MAX_LINKS} symbolic links")
            names.append(posixpath.normpath(posixpath.join(here, *ahead)))
            reached = "/" if target.startswith("/") else reached
            ahead = _steps(target) + ahead
        return [*names, reached]

    def _relative(self, absolute: str) -> str | None:
        if absolute == self.root:
            return "."
        if absolute.startswith(self._prefix):
            return absolute[len(self._prefix) :]
        is_reached = _first_holding(self._outer_roots, absolute) is not None
        return posixpath.relpath(absolute, self.root) if is_reached else None

    def _protection_elsewhere(self, path: str) -> str | None:
        """Why `path` cannot be written, if it is where a protected name really leads."""
        written = fold(f"{self.absolute(path)}/")
        for reason, protected in self._protected_paths(path):
            if written.startswith(fold(_as_prefix(os.path.realpath(protected)))):
                return reason
        return None

    def _protected_paths(self, path: str) -> Iterator[tuple[str, str]]:
        yield CONFIG_REASON, f"{self._prefix}.flux/config.toml"
        yield from ((CONFIG_REASON, f"{added}/.flux/config.toml") for added in self.outer.added)
        yield from (("it is on PATH", programs) for programs in self.outer.programs)
        folder = ""
        for name in path.split("/"):
            git = f"{self._prefix}{folder}.git"
            if os.path.lexists(git):
                yield GIT_REASON, git
            if os.path.isfile(git) and (target := self._git_pointer(f"{folder}.git")):
                yield GIT_REASON, posixpath.join(self._prefix + folder, target)
            folder += f"{name}/"

    def _git_pointer(self, path: str) -> str | None:
        """The folder that a `.git` file names, as that of a worktree or a submodule does."""
        with suppress(RunError), self.open(self.resolve(path)[-1]) as file:
            label, _, target = file.readline(MAX_PATH_LENGTH).partition(b": ")
            if label == b"gitdir" and b"\0" not in target:
                return os.fsdecode(target.rstrip(b"\r\n"))
        return None


def work_tree_of(root: str) -> str | None:
    """The top of the git work tree that holds this real path, if one does."""
    while not (os.path.isfile(f"{root}/.git") or os.path.isfile(f"{root}/.git/HEAD")):
        if root == "/":
            return None
        root = posixpath.dirname(root)
    return root


def is_outer(path: str) -> bool:
    """Whether a resolved path lies outside the workspace's root."""
    return path.startswith("../") or path == ".."


def _first_holding(folders: Iterable[str], absolute: str) -> str | None:
    return next((each for each in folders if f"{absolute}/".startswith(_as_prefix(each))), None)


def is_utf8(name: str) -> bool:
    return name.isascii() or not re.search("[\ud800-\udfff]", name)


def _has_other_spellings(path: str) -> bool:
    """Whether Unicode can write it in several ways, as with a composed or a separate accent."""
    return not (unicodedata.is_normalized("NFC", path) and unicodedata.is_normalized("NFD", path))


def _stored_name(folder: str, name: str) -> str:
    """The name as the folder spells it, so that its other spelling never makes a twin."""
    if not _has_other_spellings(name) or os.path.lexists(posixpath.join(folder, name)):
        return name
    try:
        stored = os.listdir(folder)
    except OSError:
        return name
    composed = unicodedata.normalize("NFC", name)
    return min((s for s in stored if unicodedata.normalize("NFC", s) == composed), default=name)


def _check_spelling(path: str) -> None:
    if "\0" in path or not is_utf8(path):
        raise Denied(f"{path[:80]!r} is not a path: it holds a NUL or is not valid UTF-8")
    if len(path) > MAX_PATH_LENGTH:
        raise Denied(f"{excerpt(path)} is too long for a path, over {MAX_PATH_LENGTH:,} characters")


def _hidden(path: str) -> Denied:
    return Denied(f"'{path}' is part of Flux's own state, which operations cannot reach")


def _as_prefix(folder: str) -> str:
    return folder.rstrip("/") + "/"


def _steps(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def _link_target(absolute: str) -> str | None:
    try:
        return os.readlink(absolute)
    except OSError:
        return None
