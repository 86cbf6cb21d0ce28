"""Reads a failed command's output for the errors that the sandbox causes.

An error about a file counts only if its line names a path that the sandbox limits, so a test that
merely failed gets no note.
"""

import posixpath
import re
from collections.abc import Iterator

from flux.system.commands import Sandbox
from flux.system.path_limits import SECRET_FILES_ASK, PathLimits

_MOST_LINES = 50
_MOST_CAUSES = 3
_LONGEST_LINE = 1000

_READ_ONLY = re.compile(r"read-only file system|EROFS", re.IGNORECASE)
_BUSY = re.compile(r"resource busy|EBUSY", re.IGNORECASE)
_UNSEEN = re.compile(r"no such file|permission denied|does not exist|ENOENT|EACCES", re.IGNORECASE)
_NO_HISTORY = re.compile(
    r"^(?:fatal|error): .*(?:bad object|invalid object|not a valid object|but not in '|"
    r"unable to read|could not parse HEAD)",
    re.IGNORECASE | re.MULTILINE,
)
_NO_NETWORK = re.compile(
    r"network is unreachable|failure in name resolution|could not resolve host|ENETUNREACH"
    r"|EAI_AGAIN",
    re.IGNORECASE,
)
_NO_GIT_IDENTITY = re.compile(r"(?:Author|Committer) identity unknown|unable to auto-detect email")
_QUOTES = "'\"`\u2018\u2019"
_BARE = rf"[^\s{_QUOTES}:,()]+"
_PATH = re.compile(rf"(?<!\w)[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}]|({_BARE})(?=:)|(/{_BARE})")
_PROGRAM = re.compile(r"/s?bin/[^/]+$")
_HOME = re.compile(r"/root/|/home/[^/]+/")
_ABSENT = re.compile(r"/(?:var|run|srv|mnt|media)/")


def sandbox_causes(output: str, sandbox: Sandbox, root: str, cwd: str) -> str:
    """What the sandbox at `root` kept from a command that ran in `cwd`, with each setting."""
    causes = list(dict.fromkeys(_causes(output, sandbox, root, posixpath.join(root, cwd))))
    return "; ".join(causes[:_MOST_CAUSES])


def _causes(output: str, sandbox: Sandbox, root: str, cwd: str) -> Iterator[str]:
    limits = sandbox.paths
    lines = dict.fromkeys(line[:_LONGEST_LINE] for line in output.splitlines())
    errors = [it for it in lines if _READ_ONLY.search(it) or _BUSY.search(it) or _UNSEEN.search(it)]
    for line in errors[-_MOST_LINES:]:
        names = ["".join(groups) for groups in _PATH.findall(line)]
        paths = [posixpath.normpath(posixpath.join(cwd, name)) for name in reversed(names)]
        if cause := next(filter(None, (_cause(line, at, limits, root) for at in paths)), None):
            yield cause
        elif limits.read_only and _READ_ONLY.search(line):
            yield "in plan mode the workspace is read-only (--mode or /mode changes that)"
    if (limits.unreadable or limits.secrets) and _NO_HISTORY.search(output):
        yield (
            "the sandbox hides git's history if it holds a file that a rule or secret_files keeps"
            " from being read; git_status, git_diff and git_log still work"
        )
    if _NO_GIT_IDENTITY.search(output):
        yield (
            "the sandbox hides the home folder, and so git's user.name and user.email; set"
            " GIT_AUTHOR_NAME, GIT_AUTHOR_EMAIL, GIT_COMMITTER_NAME and GIT_COMMITTER_EMAIL"
            " in the call's env, or list them in [process] env"
        )
    if not sandbox.network and _NO_NETWORK.search(output):
        yield (
            "the sandbox reaches the network only through its HTTP proxy ([sandbox] hosts);"
            " [sandbox] network opens all of it"
        )


def _cause(line: str, absolute: str, limits: PathLimits, root: str) -> str | None:
    path = posixpath.relpath(absolute, root)
    is_outside = path.partition("/")[0] == ".."
    is_write = bool(_READ_ONLY.search(line) or _BUSY.search(line))
    if rule := limits.hides(path):
        if rule != SECRET_FILES_ASK:
            return f"the sandbox hides {path} ({rule})"
        if not re.search("no such file|ENOENT", line, re.IGNORECASE):  # A hidden one is listed.
            return f"the sandbox hides the secret file {path} (an allow rule on read shows it)"
    if is_outside and _PROGRAM.search(absolute):
        return None  # The one that reports the error.
    if not is_write:
        return _absent(absolute) if is_outside else None
    if rule := limits.forbids(path):
        return f"the sandbox keeps {path} read-only ({rule})"
    if ".git" in absolute.split("/") and (is_outside or path.partition("/")[0] == ".git"):
        return "the sandbox keeps .git read-only; the git operations change it"
    if path.partition("/")[0] == ".flux":
        return "the sandbox keeps .flux read-only; only a person changes it"
    if is_outside and _READ_ONLY.search(line):
        return f"{absolute} is outside the workspace, so read-only ([sandbox] writable opens it)"
    return None


def _absent(absolute: str) -> str | None:
    if _HOME.match(absolute) or absolute.startswith(posixpath.expanduser("~/")):
        place = "the home folder"
    elif found := _ABSENT.match(absolute):
        place = found[0].rstrip("/")
    else:
        return None
    return f"the sandbox hides {place}, where {absolute} is ([sandbox] writable opens a folder)"
