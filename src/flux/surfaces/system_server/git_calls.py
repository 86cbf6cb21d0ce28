"""The allowlist of git commands that get git's profile, which reaches `.git`, keys and the network.

Git will run any program that an option names, so only the git operations' own calls are listed.
"""

import os
import re

from flux.exceptions import Denied, RunError
from flux.system.base import System
from flux.system.commands import Command
from flux.values import excerpt

_SECONDS = 120
_STYLE = ["-c", "status.relativePaths=true", "-c", "color.status=false"]
_NAME = r"[^-].*"
_PATH = r"--|\.|:\(literal(,exclude)?\).*"
_STDIN = r"--pathspec-from-file=-|--pathspec-file-nul"
_SHALLOW = r"--ignore-submodules=dirty"

# For each mode and subcommand, what every argument must look like.
_CALLS = {
    "read": {
        "branch": r"--show-current",
        "cat-file": r"blob|(HEAD|:[023]):\./(?!(.*/)?\.\.(/|$)).*",
        "check-ref-format": _NAME,
        "diff": rf"--no-(ext-diff|textconv|color)|--submodule=short|{_SHALLOW}|-z|{_PATH}"
        r"|--(relative|find-renames|cached|numstat|name-only)|--(src|dst)-prefix=[ab]/",
        "diff-tree": rf"-r|-z|--|--name-only|{_NAME}",
        "for-each-ref": rf"--format=%\(refname\)|{_NAME}",
        "log": r"--no-(show-signature|color|follow)|--format=%h %as %an: %s|--max-count=\d+"
        rf"|{_PATH}",
        "ls-files": rf"-z|--(modified|others|exclude-standard|deduplicate)|{_PATH}",
        "ls-tree": rf"-r|-z|--name-only|--full-tree|{_NAME}",
        "remote": r"",
        "rev-parse": r"--(is-inside-work-tree|show-prefix|verify|quiet)|HEAD",
        "show-ref": rf"--verify|--quiet|{_NAME}",
        "status": rf"--short|--branch|--untracked-files=normal|{_SHALLOW}|{_PATH}",
    },
    "write": {
        "add": _STDIN,
        "branch": rf"--|--delete|--no-track|{_NAME}",
        "commit": r"--cleanup=whitespace|--file=-",
        "reset": rf"--quiet|{_STDIN}",
        "switch": r"--no-(guess|recurse-submodules|overwrite-ignore|track)|--track|--create|--"
        rf"|{_NAME}",
    },
    "push": {"push": r"--no-follow-tags|--recurse-submodules=no|--|[^-+:].*"},
}


async def check(command: Command, system: System) -> None:
    program, *arguments = command.argv or ("",)
    plain = program == "git" and not command.env and command.cwd == "."
    if not (
        plain and (asks_for_a_setting(command) or await _is_listed(command, arguments, system))
    ):
        raise Denied(
            f"{excerpt(' '.join(command.argv))} is not a call that the git operations make, "
            "so the remote system does not give it git's access"
        )


def asks_for_a_setting(command: Command) -> bool:
    match [word for word in command.argv if word != "--type=bool"]:
        case ["git", "config", "--default", "", "--get", key]:
            return not key.startswith("-")
    return False


async def _is_listed(command: Command, arguments: list[str], system: System) -> bool:
    if arguments[: len(_STYLE)] == _STYLE:
        arguments = arguments[len(_STYLE) :]
    name, *rest = arguments or [""]
    pattern = _CALLS[command.git or "read"].get(name)
    if pattern is None or not all(re.fullmatch(pattern, word, re.DOTALL) for word in rest):
        return False
    if name == "diff":
        return rest[:2] == ["--no-ext-diff", "--no-textconv"]
    if name == "push":
        # Git takes any other word for a path, and would run the hooks that it finds there.
        remotes = await _remotes(system)
        return next((word for word in rest if not word.startswith("-")), None) in remotes
    return True


async def _remotes(system: System) -> list[str]:
    exit = await system.run(Command(("git", "remote"), timeout=_SECONDS, git="read"))
    if exit.code:
        reason = exit.stderr.head.decode(errors="replace").strip()
        raise RunError(f"the remote system cannot list remotes: {reason or f'exit {exit.code}'}")
    return os.fsdecode(exit.stdout.head).splitlines()
