"""Completes commands, their arguments and `@file`. It lists files, and never reads one."""

import re
from heapq import nsmallest

from flux.exceptions import FluxError
from flux.host.host import Host
from flux.host.options import EFFORTS
from flux.models.catalog import ALIASES
from flux.present.modes import ABOUT_MODES
from flux.present.terminal import escape_control, one_line
from flux.services.chat.commands import available, sessions_here
from flux.services.chat.view import Completion

_MOST = 30
_MENTION = re.compile(r"(?:^|\s)@(\S*)\Z")
_LONGEST_PATH = 1000


class Completer:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._files: list[str] | None = None
        self._commands: dict[str, str] | None = None

    def forget(self) -> None:
        """The workspace may have changed."""
        self._files = self._commands = None

    async def complete(self, text: str) -> list[Completion]:
        """`text` is all that comes before the cursor."""
        try:
            if mention := _MENTION.search(text[-_LONGEST_PATH:]):
                return await self._files_like(mention[1])
            command, space, word = text.rpartition(" ")
            known = self._arguments(command) if space else await self._commands_like(word)
        except FluxError:
            return []
        if not space and word in known:  # Or Enter would turn /mode into /model.
            return []
        return [
            Completion(name, len(word), escape_control(about))
            for name, about in known.items()
            if name.startswith(word) and name != word
        ]

    async def _commands_like(self, word: str) -> dict[str, str]:
        if not word.startswith("/"):
            return {}
        if self._commands is None:
            listed = await available(self._host)
            self._commands = {name: about for name, (about, _) in listed.items()}
        return self._commands

    def _arguments(self, command: str) -> dict[str, str]:
        if command == "/model":
            return {**ALIASES, "mock": "offline"}
        if command == "/effort":
            return dict.fromkeys((*EFFORTS, "default"), "")
        if command == "/mode":
            return {str(mode): about for mode, about in ABOUT_MODES.items()}
        if command == "/resume":
            return {row["session"]: one_line(row["title"], 60) for row in sessions_here(self._host)}
        return {}

    async def _files_like(self, word: str) -> list[Completion]:
        if self._files is None:
            self._files = [*filter(str.isprintable, await self._host.system.glob(".", None))]
        wanted = word.lower()

        def rank(path: str) -> tuple[bool, int, str]:
            return not path.rpartition("/")[2].lower().startswith(wanted), len(path), path

        found = nsmallest(_MOST, (path for path in self._files if wanted in path.lower()), key=rank)
        return [
            Completion(f'@"{path}"' if " " in path else f"@{path}", len(word) + 1)
            for path in found
            if path != word
        ]
