"""Drafts: where a file's new content is written before it is renamed into place.

A draft is `.flux-HEX.tmp/.git/draft` beside the file. The folders are private, git never stages
what is in a `.git`, and `Workspace` hides the name from every operation. If the process is killed,
a watchdog removes the draft at once. If that dies too, as in a power cut, `remove_abandoned` does.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from flux.regexes import lazy_regex
from flux.system.files import Entry

DRAFT_FOLDER = lazy_regex(r"\.flux-[0-9a-f]{16}\.tmp")

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

# Reads one escaped path a line. Its input ends when Flux does, and it removes the last draft.
_WATCHDOG = """
exec 3<&0
{
  while IFS= read -r line; do last=$line; done
  draft=$(printf %b "$last")
  [ -d "$draft" ] && rm -rf -- "$draft"
} <&3 &
"""

_one_draft_at_a_time = threading.Lock()


@contextmanager
def draft_beside(entry: Entry) -> Iterator[Entry]:
    """A temporary entry for the new content of `entry`. It is removed afterwards."""
    name = f".flux-{os.urandom(8).hex()}.tmp"
    with _one_draft_at_a_time:
        _tell_watchdog(os.path.join(os.path.dirname(entry.absolute_path), name))
        with _new_folder(entry.folder, name) as outer, _new_folder(outer, ".git") as inner:
            try:
                yield Entry(inner, "draft", entry.path)
            finally:
                with suppress(OSError):
                    os.unlink("draft", dir_fd=inner)


def remove_abandoned(folder: int) -> None:
    """Remove the drafts in a folder. The caller holds its lock, so none of them is in use."""
    for name in filter(DRAFT_FOLDER.fullmatch, os.listdir(folder)):
        from shutil import rmtree

        rmtree(name, ignore_errors=True, dir_fd=folder)
        with suppress(OSError):
            os.unlink(name, dir_fd=folder)  # In 0.1.0 a draft was a plain file.


@contextmanager
def _new_folder(parent: int, name: str) -> Iterator[int]:
    os.mkdir(name, 0o700, dir_fd=parent)
    try:
        folder = os.open(name, _FOLDER, dir_fd=parent)
        try:
            yield folder
        finally:
            os.close(folder)
    finally:
        with suppress(OSError):
            os.rmdir(name, dir_fd=parent)


def _tell_watchdog(path: str) -> None:
    line = os.fsencode(path).replace(b"\\", b"\\\\").replace(b"\n", b"\\n") + b"\n"
    with suppress(BlockingIOError):
        os.write(_watchdog_pipe(os.getpid()), line)


@cache
def _watchdog_pipe(pid: int) -> int:
    """Start the watchdog of this process, in a session of its own so that it outlives a kill."""
    import subprocess

    # The reading end stays open here too, so a missing watchdog never causes a SIGPIPE.
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with suppress(OSError):
        subprocess.run(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=reading,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            start_new_session=True,
            check=False,
        )
    return writing
