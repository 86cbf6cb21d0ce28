"""A git repository at a glance. However large it is, this is short and is not waited for long."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from posixpath import relpath

from flux.envelope.operation import Call
from flux.exceptions import LimitReached, RunError
from flux.loop.prompt_reads import permitted
from flux.ops.git import read
from flux.ops.git.client import Git
from flux.values import count, well_formed

_PATIENCE_SECS = 2
_COMMITS = 5
_LINES = 40
_WIDTH = 160


async def describe_repository(call: Call, workspace: str) -> str:
    tasks = {
        "git_status": asyncio.create_task(_status(call)),
        "git_log": asyncio.create_task(_log(call)),
        "tracked_files": asyncio.create_task(_shape(call)),
    }
    place = asyncio.create_task(_place(call, workspace))
    every = [place, *tasks.values()]
    try:
        await asyncio.wait(every, timeout=_PATIENCE_SECS)
    finally:
        for task in every:
            task.cancel()
        note, *_ = await asyncio.gather(*every, return_exceptions=True)
    redact = call.run.secrets.redact
    parts = [
        f"<{tag}>\n{_bounded(redact(_outcome(task)))}\n</{tag}>" for tag, task in tasks.items()
    ]
    return "\n\n".join([note, *parts] if note and isinstance(note, str) else parts)


async def _place(call: Call, workspace: str) -> str:
    git = await Git.open(await permitted(call, "git_status"))
    if not (below := git.prefix.rstrip("/")):
        return ""
    top = workspace.removesuffix(f"/{below}") or "/"
    if (await call.run.system.describe()).repository:
        rest = (
            f"You can read and search all of it, from `{relpath(top, workspace)}`."
            " Give that as a search's `path`, since a pattern cannot go up."
        )
    else:
        rest = "The rest of it, with its notes such as AGENTS.md, is not read from here."
    return f"The workspace is a subfolder of the repository at {top}. {rest}"


async def _status(call: Call) -> str:
    return await read.status(await permitted(call, "git_status"))


async def _log(call: Call) -> str:
    return await read.log(await permitted(call, "git_log", limit=_COMMITS))


async def _shape(call: Call) -> str:
    """From git's index, since a walk of the folders has no bound."""
    listing = await permitted(call, "glob", pattern="**")
    git = await Git.open(listing)
    try:
        paths = await git.query("ls-files", "-z", "--deduplicate")
    except LimitReached:
        paths = await git.query("ls-tree", "-z", "--name-only", "HEAD")
    paths = call.run.gate.readable(listing, list(map(well_formed, paths)))
    deep = _outline(paths, depth=2)
    return "\n".join(deep if len(deep) <= _LINES else _outline(paths, depth=1)) or "none"


def _outline(paths: Sequence[str], depth: int) -> list[str]:
    """The folders down to `depth`, each with the number of its files, and then the top's files."""
    parents = (path.split("/")[:-1][:depth] for path in paths)
    sizes = Counter("/".join(names[: n + 1]) for names in parents for n in range(len(names)))
    folders = [f"{folder}/ ({count(size, 'file')})" for folder, size in sizes.items()]
    return folders + [path for path in paths if "/" not in path]


def _outcome(task: asyncio.Task[str]) -> str:
    try:
        return task.result()
    except asyncio.CancelledError:
        return f"[Left out: git took over {_PATIENCE_SECS} seconds.]"
    except RunError as error:
        return f"[Left out: {error}]"


def _bounded(text: str) -> str:
    lines = text.split("\n")
    shown = [line if len(line) <= _WIDTH else f"{line[:_WIDTH]}…" for line in lines[:_LINES]]
    return "\n".join(shown if len(lines) <= _LINES else [*shown, "[and more]"])
