"""Looks up the programs that the commands of the workspace at `root` find, without running any."""

import os
from collections.abc import Mapping, Sequence

from flux.exceptions import RunError
from flux.system.commands import Command
from flux.system.environment import environment, find_program, is_outside, own_path


def check_program(root: str, environ: Mapping[str, str], command: Command) -> None:
    path = environment(command, root, environ, {})["PATH"]
    find_program(command.argv[0], os.path.join(root, command.cwd), path)


def trusted_path(
    root: str, environ: Mapping[str, str], name: str, writable: Sequence[str]
) -> str | None:
    home = environ.get("HOME", "~")
    expanded = (home + path[1:] if path.startswith("~") else path for path in writable)
    roots = [root, *(os.path.realpath(os.path.join(root, it)) for it in expanded)]

    def is_trusted(path: str) -> bool:
        return all(is_outside(path, each) for each in roots)

    path = os.pathsep.join(filter(is_trusted, own_path(environ)))
    try:
        return path if is_trusted(find_program(name, root, path)) else None
    except RunError:
        return None
