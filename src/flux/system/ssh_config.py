"""Finds the files of SSH's configuration that belong to root.

In the sandbox of any other user they seem to belong to nobody, and SSH then refuses to start.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path

_INCLUDE = re.compile(r"^[ \t]*include[ \t=]+([^#\n]*)", re.IGNORECASE | re.MULTILINE)
_WORD = re.compile(r'"([^"]*)"|(\S+)')


def root_owned_config(homes: Iterable[str]) -> dict[str, bytes]:
    """The content of each such file that SSH would accept outside, by its real path."""
    files: dict[str, bytes] = {}
    for folder, name, home in (
        ("/etc/ssh", "ssh_config", ""),
        *((f"{home}/.ssh", "config", home) for home in homes),
    ):
        pending = [f"{folder}/{name}"]
        while pending:
            real = os.path.realpath(pending.pop())
            if real not in files and os.path.isfile(real):
                with suppress(OSError):
                    files[real] = Path(real).read_bytes()
                    pending += _included(os.fsdecode(files[real]), folder, home)
    return {path: content for path, content in files.items() if _only_root_writes(path)}


def _included(text: str, folder: str, home: str) -> Iterator[str]:
    for line in _INCLUDE.findall(text):
        for word in map("".join, _WORD.findall(line)):
            yield from glob(os.path.join(folder, home + word[1:] if word[:2] == "~/" else word))


def _only_root_writes(path: str) -> bool:
    status = os.stat(path)
    return status.st_uid == 0 and not status.st_mode & 0o022
