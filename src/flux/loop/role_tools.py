"""The tools that a role names, in Flux's words or in those of another tool."""

import re
from collections.abc import Sequence

from flux.envelope.operation import Operation
from flux.loop.mcp_names import plugin_name
from flux.loop.names import TASK

_OTHER_NAMES = {
    "Read": ("read", "read_many"),
    "LS": ("glob",),
    "Grep": ("grep",),
    "Glob": ("glob",),
    "Edit": ("edit", "patch"),
    "MultiEdit": ("edit", "patch"),
    "Write": ("write",),
    "Bash": ("process",),
    "WebFetch": ("web.fetch",),
    "Task": (TASK,),
    "Agent": (TASK,),
}
_SPELLINGS = {name.lower(): name for name in _OTHER_NAMES}
_CHANGES_FILES = ("Write", "Edit", "MultiEdit")


def allowed_tools(
    tools: Sequence[Operation], words: Sequence[str]
) -> tuple[list[Operation], list[str]]:
    """The tools that are named, and the entries that name none.

    `Bash(git diff:*)` names none, since all of `Bash` would be more than its author meant.
    """
    matches = {entry: _matching(tools, _spelled(tools, entry)) for entry in _entries(words)}
    named = {name for names in matches.values() for name in names}
    lacking = [entry for entry, names in matches.items() if not names]
    return [tool for tool in tools if tool.name in named], lacking


def disallowed_tools(tools: Sequence[Operation], words: Sequence[str]) -> set[str]:
    """The names that are ruled out. `Bash(rm:*)` rules out all of `Bash`."""
    entries = [_spelled(tools, entry.partition("(")[0]) for entry in _entries(words)]
    if any(entry in _CHANGES_FILES for entry in entries):  # Flux has more ways to change a file.
        entries.append("workspace.write")
    return {name for entry in entries for name in _matching(tools, entry)}


def _entries(words: Sequence[str]) -> list[str]:
    return re.findall(r"[^\s(]+(?:\([^)]*\)?)?", " ".join(words))


def _spelled(tools: Sequence[Operation], entry: str) -> str:
    """Another tool's name may be in any letter case, unless that makes it one of ours."""
    is_ours = any(entry in (tool.name, tool.group) for tool in tools)
    return entry if is_ours else _SPELLINGS.get(entry.lower(), entry)


def _matching(tools: Sequence[Operation], entry: str) -> list[str]:
    names: Sequence[str] = _OTHER_NAMES.get(entry, (entry,))
    if entry.startswith("mcp__"):
        server, _, name = entry.removeprefix("mcp__").partition("__")
        suffix = "" if name in ("", "*") else "." + name.replace("-", "_")
        names = (server.lower() + suffix, plugin_name(server) + suffix)
    return [tool.name for tool in tools if entry == "*" or {tool.name, tool.group} & {*names}]
