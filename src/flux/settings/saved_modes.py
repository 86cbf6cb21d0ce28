"""The mode that the user saved for a workspace's conversations, kept in the Flux home.

Each workspace has one file, with the mode on its first line. An empty line means that `auto` was
offered and no mode was saved.
"""

import os
from pathlib import Path

from flux.envelope.modes import MODES, Mode
from flux.settings.config import read_project
from flux.settings.config_file import read_config
from flux.settings.file_io import read_text, replace_text
from flux.values import hash_bytes


class SavedMode:
    """One workspace's saved mode. `remote` is the URL of the system that it works on, if any."""

    def __init__(self, home: Path, workspace: Path, remote: str | None = None) -> None:
        self._home, self._workspace = home, workspace
        self._place = f"{workspace} on {remote}" if remote else str(workspace)
        self._file = home / "modes" / hash_bytes(os.fsencode(self._place))

    def is_decided(self) -> bool:
        """Whether the user has been offered a mode, has saved one or has configured one."""
        return self._file.is_file() or bool(self._configured())

    def read(self) -> Mode | None:
        """The saved mode, or a narrower one that a config file names."""
        name = read_text(self._file).partition("\n")[0].strip() if self._file.is_file() else ""
        return min([name, *self._configured()], key=MODES.index) if name in MODES else None

    def write(self, mode: Mode | None) -> None:
        replace_text(self._file, f"{mode or ''}\n{self._place}\n")

    def _configured(self) -> list[Mode]:
        files = read_config(self._home / "config.toml"), read_project(self._home, self._workspace)
        return [file.permission_mode for file, _ in files if file.permission_mode]
