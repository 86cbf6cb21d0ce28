"""The git repository around a workspace, and which of its settings the workspace can edit.

Finding this out runs no program that the repository names.
"""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from flux.exceptions import Denied, RunError
from flux.system.environment import within
from flux.system.workspace import MAX_LINKS, MAX_PATH_LENGTH, work_tree_of

_TIMEOUT_SECS = 10


class Setting(Struct, frozen=True):
    """One entry of git's configuration."""

    key: str
    value: str
    file: str
    trusted: bool
    """False if the workspace can edit `file`, or a file that may include it."""

    @property
    def is_include(self) -> bool:
        return self.key.startswith(("include.", "includeif.")) and self.key.endswith(".path")


class Repository:
    """A git repository: its folders and its settings."""

    def __init__(
        self, root: str, top: str, env: Mapping[str, str], others: Sequence[str] = ()
    ) -> None:
        """`others` are the folders besides `root` that the agent can write."""
        self.root, self.top, self._env = root, top, env
        self._writable = (root, *others)
        self.home = env.get("HOME") or os.path.expanduser("~")
        marker = f"{top}/.git"
        self.folder, self.common = git_folders(top)
        self._check_owner(marker)
        self.settings = list(self._settings())

    @classmethod
    def find(
        cls, root: str, env: Mapping[str, str], others: Sequence[str] = ()
    ) -> "Repository | None":
        top = work_tree_of(root)
        return cls(root, top, env, others) if top else None

    def get(self, key: str) -> Setting | None:
        return next((setting for setting in reversed(self.settings) if setting.key == key), None)

    def path(self, text: str, folder: str | None = None) -> str:
        """Where a path in a setting points. Git runs at the top of the work tree."""
        return os.path.join(folder or self.top, self.home + text[1:] if text[:2] == "~/" else text)

    def included(self, setting: Setting) -> str:
        return self.path(setting.value, os.path.dirname(setting.file))

    def editable(self, path: str) -> bool:
        """Whether the workspace decides what is at `path`, through a link on the way too."""
        reached, ahead, links = "/", path.split("/"), 0
        while ahead and links <= MAX_LINKS:
            here = os.path.normpath(os.path.join(reached, ahead.pop(0)))
            if self._in_workspace(here):
                return True
            if os.path.islink(here):
                target, links = os.readlink(here), links + 1
                reached, ahead = "/" if target[0] == "/" else reached, target.split("/") + ahead
            else:
                reached = here
        return bool(ahead) or any(
            within(reached, it) for it in self._writable if not self._in_git(reached)
        )

    def has_submodules(self) -> bool:
        entries = self._git("ls-files", "--stage", "-z", ":/")
        return any(entry.startswith("160000 ") for entry in entries)

    def _in_workspace(self, path: str) -> bool:
        """Whether it is beneath a writable folder. The way to such a folder cannot be changed."""
        is_beneath = any(within(path, folder) for folder in self._writable)
        is_fixed = any(within(folder, path) for folder in self._writable)
        return is_beneath and not is_fixed and not self._in_git(path)

    def _in_git(self, path: str) -> bool:
        return within(path, f"{self.root}/.git") or within(path, f"{self.top}/.git")

    def _check_owner(self, marker: str) -> None:
        """Anyone can write a `.git` file, and so borrow the history of another work tree."""
        owner = _pointer(f"{self.folder}/gitdir")
        if owner is None and os.path.basename(self.common) == ".git":
            owner = self.common
        if owner not in (None, marker):
            raise Denied(
                f"{marker} leads to the git folder of another work tree, {self.folder};"
                " if this one was moved, run `git worktree repair`"
            )

    def _settings(self) -> Iterator[Setting]:
        fields = self._git("config", "--list", "--show-origin", "-z")
        trusted: dict[str, bool] = {}
        tainted = False
        for origin, entry in zip(fields[::2], fields[1::2], strict=False):
            if not origin.startswith("file:"):
                continue
            file = os.path.join(self.top, origin.removeprefix("file:"))
            if file not in trusted:
                # A file that is first seen after an editable one may have been included by it.
                tainted = tainted or self.editable(file)
                trusted[file] = not tainted
            key, has_value, value = entry.partition("\n")
            yield Setting(key, value if has_value else "true", file, trusted[file])

    def _git(self, *arguments: str) -> list[str]:
        try:
            done = subprocess.run(
                ("git", *arguments),
                cwd=self.root,
                env=self._env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECS,
                check=False,
            )
        except FileNotFoundError:
            raise RunError("git is not installed, or is not on PATH") from None
        except subprocess.TimeoutExpired:
            raise RunError(f"git {arguments[0]} gave no answer in {_TIMEOUT_SECS} s") from None
        if done.returncode:
            raise RunError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
        return os.fsdecode(done.stdout).split("\0")


def git_folders(top: str) -> tuple[str, str]:
    """The git folder of the work tree at `top`, and the one that all its work trees share."""
    folder = _pointer(f"{top}/.git", "gitdir: ") or os.path.realpath(f"{top}/.git")
    return folder, _pointer(f"{folder}/commondir") or folder


def children(folder: str) -> list[str]:
    with suppress(OSError):
        return [f"{folder}/{name}" for name in sorted(os.listdir(folder))]
    return []


def _pointer(file: str, label: str = "") -> str | None:
    """The real path that one of git's one-line files names."""
    if not os.path.isfile(file):
        return None
    with suppress(OSError, ValueError), open(file, "rb") as stream:
        target = os.fsdecode(stream.read(MAX_PATH_LENGTH)).rstrip("\r\n").removeprefix(label)
        return os.path.realpath(os.path.join(os.path.dirname(file), target))
    return None
