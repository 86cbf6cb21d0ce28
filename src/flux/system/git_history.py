"""Tells whether git's objects hold a file that a command may not read.

Rules are checked against the index and all history that a ref or the reflog reaches. Secret files
are checked against the index.
"""

import os
import posixpath
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress

from flux.system.git import read_git
from flux.system.path_limits import PathLimits
from flux.system.repository import git_folders
from flux.system.secret_contents import may_hold_credentials
from flux.system.secret_search import Stamp, settled_stamp

_HISTORY_SECS = 10
_TIPS = ("rev-list", "--no-walk", "--all", "--reflog")
_OBJECTS = ("rev-list", "--objects", "--missing=allow-any", "--ignore-missing", "--stdin")


class History:
    """The repository whose work tree is at `top`. Each commit is looked at once."""

    def __init__(self, root: str, top: str, limits: PathLimits) -> None:
        self._root, self._top, self._limits = root, top, limits
        self._index: tuple[Stamp | None, str | None] = None, None
        self._tips: set[bytes] = set()
        self._committed: str | None = None

    def stores(self) -> list[str]:
        """The folders that hold the contents of its files."""
        common = git_folders(self._top)[1]
        return [f"{common}/objects", f"{common}/lfs"]

    def hidden_file(self, environ: Mapping[str, str]) -> str | None:
        """Words for one such file and its rule. If git cannot tell, there may be one."""
        try:
            return self._in_index(environ) or self._in_commits(environ)
        except subprocess.TimeoutExpired:
            self._committed = "too much to search for the files that may not be read"
            return self._committed
        except (OSError, subprocess.SubprocessError):
            return "what git could not list"

    def _in_index(self, environ: Mapping[str, str]) -> str | None:
        stamp = None
        with suppress(OSError):
            stamp = settled_stamp(os.stat(f"{git_folders(self._top)[0]}/index"))
        if stamp is None or stamp != self._index[0]:
            names = self._git(environ, ("ls-files", "-z")).split(b"\0")
            self._index = stamp, self._first_hidden(names, self._limits, environ)
        return self._index[1]

    def _in_commits(self, environ: Mapping[str, str]) -> str | None:
        if self._committed or not self._limits.unreadable:
            return self._committed
        tips = set(self._git(environ, _TIPS).split())
        if new := tips - self._tips:
            wanted = b"\n".join([*new, *(b"^" + tip for tip in self._tips), b""])
            rows = self._git(environ, _OBJECTS, wanted).split(b"\n")
            names = dict.fromkeys(row.partition(b" ")[2] for row in rows)
            rules = PathLimits(unreadable=self._limits.unreadable)
            self._committed, self._tips = self._first_hidden(names, rules, environ), tips
        return self._committed

    def _first_hidden(
        self, names: Iterable[bytes], limits: PathLimits, environ: Mapping[str, str]
    ) -> str | None:
        top = posixpath.relpath(self._top, self._root)
        workspace = posixpath.relpath(self._root, self._top) + "/"
        for name in map(os.fsdecode, filter(None, names)):
            if f"{name}/" == workspace[: len(name) + 1]:
                continue  # The workspace, or a folder above it.
            is_inside = top == "." or name.startswith(workspace)
            path = name.removeprefix(workspace) if is_inside else f"{top}/{name}"
            if rule := limits.hides(path):
                if limits.hides_by_name_alone(path):
                    staged = self._git(environ, ("cat-file", "blob", f":0:{name}"))
                    if not may_hold_credentials(path, staged):
                        continue
                return f"{path} ({rule})"
        return None

    def _git(
        self, environ: Mapping[str, str], arguments: tuple[str, ...], stdin: bytes = b""
    ) -> bytes:
        return read_git(self._root, self._top, environ, arguments, stdin, _HISTORY_SECS)
