"""The paths that no file operation may write, since git or Flux takes its settings from them.

Names are compared as the most forgiving file system would compare them, on every file system.
"""

import posixpath
import unicodedata

GIT_REASON = "it is part of git's own data, which only the git operations change"
CONFIG_REASON = "it is the project's Flux configuration, which only a person changes"

# HFS+ passes over these code points, so there ".g\u200cit" opens ".git".
_INVISIBLE = dict.fromkeys(
    [*range(0x200C, 0x2010), *range(0x202A, 0x202F), *range(0x206A, 0x2070), 0xFEFF]
)


def fold(path: str) -> str:
    """A canonical form, shared by all spellings that some file system treats as one path."""
    if path.isascii():
        return path.lower()
    return unicodedata.normalize("NFD", path.translate(_INVISIBLE)).casefold()


def write_protection(path: str) -> str | None:
    """Why a workspace-relative path cannot be written, or None if it can."""
    names = fold(posixpath.normpath(path)).split("/")
    if ".git" in names:
        return GIT_REASON
    if (names[-2:] if names[0] == ".." else names[:2]) == [".flux", "config.toml"]:
        return CONFIG_REASON
    return None
