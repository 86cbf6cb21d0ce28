"""The path pattern of a permission rule, as data that a remote system can match too.

Where a pattern can be read two ways, one that allows is read narrowly and one that restricts
widely.
"""

import posixpath
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile

from msgspec import Struct

from flux.exceptions import InvalidValue
from flux.system.globs import compile_glob

_SPECIAL = re.compile(r"[*?\[{\\]")


class PathPattern(Struct, frozen=True):
    """A glob over paths that are relative to the workspace."""

    glob: str
    """A leading `/` is the workspace's root, and for a restriction the machine's as well."""
    allows: bool = False
    workspace: str = ""
    """The workspace's absolute path."""
    start: str = ""
    """The added folder that the paths given to `covers` start from, if not the workspace."""

    def covers(self, path: str) -> bool:
        if self.start:
            path = posixpath.relpath(f"{self.start}/{path}", self.workspace)
        return matcher(self)(path)

    @property
    def covers_everything(self) -> bool:
        return self._names in (["*"], ["**"], ["**", "*"])

    @property
    def matches_at_any_depth(self) -> bool:
        is_bare = "/" not in self.glob.rstrip("/")
        return is_bare or "**" in self._names[:-1] or "{" in self.glob

    def leads_through(self, folder: str) -> bool:
        """Whether the pattern spells out each step to this folder, and goes on beneath it."""
        depth = folder.count("/") + 1
        steps = self._names[:depth]
        if len(self._names) <= depth or "**" in steps:
            return False
        try:
            return matcher(PathPattern("/" + "/".join(steps)))(folder)
        except InvalidValue:  # The cut fell between braces.
            return True

    def place_outside(self) -> str | None:
        """The path outside the workspace at which an absolute pattern starts.

        One name alone, as in `/bin/**`, is taken for the workspace's: no command runs without the
        machine's.
        """
        if not self.glob.startswith("/") or self.glob.startswith(f"{self.workspace}/"):
            return None
        names = list(takewhile(lambda name: not _SPECIAL.search(name), self._names))
        return "/" + "/".join(names) if len(names) > 1 else None

    @property
    def _names(self) -> list[str]:
        glob = self.glob.removeprefix(f"{self.workspace}/")
        return [name for name in glob.split("/") if name not in ("", ".")]


@lru_cache(maxsize=1024)
def matcher(pattern: PathPattern) -> Callable[[str], bool]:
    """The pattern's test of a path. Raises `InvalidValue` if the pattern is malformed."""
    glob, workspace = pattern.glob, pattern.workspace
    if glob.startswith("../") and workspace:
        return _outer_matcher(pattern)
    if glob.startswith(f"{workspace}/"):
        return _relative_matcher(glob.removeprefix(workspace), pattern.allows)
    covers = _relative_matcher(glob, pattern.allows)
    if pattern.allows or not glob.startswith("/"):
        return covers
    return lambda path: covers(path) or covers(posixpath.normpath(f"{workspace}/{path}").strip("/"))


def _outer_matcher(pattern: PathPattern) -> Callable[[str], bool]:
    """For a glob that starts with `../`, and so at a folder above the workspace."""
    glob, folder = pattern.glob, pattern.workspace
    while glob.startswith("../"):
        glob, folder = glob.removeprefix("../"), posixpath.dirname(folder)
    covers, prefix = _relative_matcher(f"/{glob}", pattern.allows), folder.rstrip("/") + "/"

    def covers_from_above(path: str) -> bool:
        absolute = posixpath.normpath(f"{pattern.workspace}/{path}")
        return absolute.startswith(prefix) and covers(absolute.removeprefix(prefix))

    return covers_from_above


def _relative_matcher(glob: str, allows: bool) -> Callable[[str], bool]:
    if ", " in glob:
        raise InvalidValue("it lists several subjects; give each a rule")
    if ".." in glob.split("/"):
        raise InvalidValue("give the path without '..'")
    if allows:
        # A plain name is that one file, and not its namesakes in other folders.
        is_plain = "/" not in glob and "*" not in glob.replace("\\*", "")
        return compile_glob(f"/{glob}" if is_plain else glob, narrowly=True)
    # A rule on all that is in a folder is on the folder too, so that searching it meets the rule.
    folder = glob.removesuffix("/**")
    if folder != glob and "/" not in folder:
        folder = f"/{folder}"
    # Some file systems ignore letter case, so a restriction does too.
    matches = compile_glob(folder.rstrip("/") or "**", ignore_case=True)

    @lru_cache(maxsize=1024)  # A search asks about every file of a folder.
    def covers_folder(path: str) -> bool:
        while path and not matches(path):
            path = path.rpartition("/")[0]
        return bool(path)

    return lambda path: matches(path) or covers_folder(path.rpartition("/")[0])
