"""Looks up the programs of this machine, without running any."""

import os
from collections.abc import Mapping, Sequence

from flux.exceptions import RunError
from flux.system.commands import Command
from flux.system.environment import environment, find_program, is_outside, own_path


class Programs:
    """The programs that the commands of a local workspace find."""

    def __init__(self, root: str, environ: Mapping[str, str]) -> None:
        self._root, self._environ = root, environ

    def check(self, command: Command) -> None:
        """Raises the `RunError` that running the command would, if its program is missing."""
        path = environment(command, self._root, self._environ, {})["PATH"]
        find_program(command.argv[0], os.path.join(self._root, command.cwd), path)

    def trusted_path(self, name: str, writable: Sequence[str]) -> str | None:
        """The PATH without the workspace and the `writable` folders, if the program is on it."""
        home = self._environ.get("HOME", "~")
        expanded = (home + path[1:] if path.startswith("~") else path for path in writable)
        roots = [self._root, *(os.path.realpath(os.path.join(self._root, it)) for it in expanded)]

        def is_trusted(path: str) -> bool:
            return all(is_outside(path, root) for root in roots)

        path = os.pathsep.join(filter(is_trusted, own_path(self._environ)))
        try:
            return path if is_trusted(find_program(name, self._root, path)) else None
        except RunError:
            return None
