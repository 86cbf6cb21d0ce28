"""The path pattern of a permission rule, as data that a remote system can match too.

Where a pattern can be read two ways, one that allows is read narrowly and one that restricts
widely.
"""

import posixpath
from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct

from flux.exceptions import InvalidValue
from flux.system.globs import compile_glob


class PathPattern(Struct, frozen=True):
    """A glob over paths that are relative to the workspace."""

    glob: str
    """A leading `/` is the workspace's root, and for a restriction the machine's as well."""
    allows: bool = False
    workspace: str = ""
    """The workspace's absolute path."""

    def covers(self, path: str) -> bool:
        return matcher(self)(path)


@lru_cache(maxsize=1024)
def matcher(pattern: PathPattern) -> Callable[[str], bool]:
    """The pattern's test of a path. Raises `InvalidValue` if the pattern is malformed."""
    glob, workspace = pattern.glob, pattern.workspace
    if glob.startswith(f"{workspace}/"):
        return _relative_matcher(glob.removeprefix(workspace), pattern.allows)
    covers = _relative_matcher(glob, pattern.allows)
    if pattern.allows or not glob.startswith("/"):
        return covers
    return lambda path: covers(path) or covers(posixpath.normpath(f"{workspace}/{path}").strip("/"))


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
