"""A process's environment and the lookup of its program. Only listed variables are inherited."""

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from flux.exceptions import InvalidValue, RunError
from flux.system.commands import Command
from flux.system.workspace import work_tree_of
from flux.values import excerpt

EXCHANGE_URL = "FLUX_EXCHANGE_URL"
EXCHANGE_TOKEN = "FLUX_EXCHANGE_SERVICE_ACCOUNT_TOKEN"
"""No process gets it, even by name: with it, one could call Exchange past local policy."""

TOOLCHAIN_FOLDERS = (
    *("ASDF_DATA_DIR", "CONDA_PREFIX", "PYENV_ROOT", "VIRTUAL_ENV", "RBENV_ROOT", "GEM_HOME"),
    *("CARGO_HOME", "RUSTUP_HOME", "GOROOT", "GOMODCACHE", "JAVA_HOME", "DOTNET_ROOT"),
    *("NVM_DIR", "PNPM_HOME", "VOLTA_HOME", "SSL_CERT_DIR", "SSL_CERT_FILE"),
)
_PASSED = frozenset(
    (
        *("HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LANGUAGE"),
        *("PYENV_VERSION", "RUSTUP_TOOLCHAIN", "GOPATH", "GOCACHE", "GOTOOLCHAIN"),
        *("CC", "CXX", "PKG_CONFIG_PATH", "DEVELOPER_DIR", "SDKROOT", *TOOLCHAIN_FOLDERS),
    )
)
_PROJECT_PROGRAMS = (".venv/bin", "node_modules/.bin")


class Profile(Struct, frozen=True):
    """Extra access for one command. Paths are absolute."""

    env: dict[str, str] = {}
    """Applies outside the sandbox too."""
    readable: tuple[str, ...] = ()
    """Paths to show that the sandbox would hide."""
    writable: tuple[str, ...] = ()
    """Paths to open for writing."""
    frozen: tuple[str, ...] = ()
    """Paths that stay read-only even inside `writable`."""
    network: bool = False
    needs_history: bool = False
    """Whether it is Flux's own call of git, from which git's objects cannot be hidden."""
    hazard: str = ""
    """What may run the workspace's code in that call."""


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def validate_command(command: Command) -> None:
    if not command.argv or not command.argv[0]:
        raise InvalidValue("the command names no program")
    for name in command.env:
        if not name or "=" in name:
            raise InvalidValue(f"{excerpt(name)} cannot be the name of an environment variable")
    if any("\0" in text for text in (*command.argv, *command.env, *command.env.values())):
        raise InvalidValue("an argument or an environment variable holds a NUL")


def environment(
    command: Command, root: str, environ: Mapping[str, str], extra: Mapping[str, str]
) -> dict[str, str]:
    passed = {
        name: value
        for name, value in environ.items()
        if name in _PASSED or name in command.inherit or name.startswith("LC_")
    }
    passed.pop(EXCHANGE_TOKEN, None)
    if command.git:
        folders = path_outside(root, environ)
    else:
        folders = [*_project_folders(root, command.cwd, environ), *own_path(environ)]
    return {**passed, "PATH": os.pathsep.join(folders), **extra, **command.env}


def path_outside(root: str, environ: Mapping[str, str]) -> list[str]:
    """The folders on PATH that the workspace cannot change."""
    return [folder for folder in own_path(environ) if is_outside(folder, root)]


def without_programs_of(root: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The environment for work in another folder, with none of this workspace's folders on PATH."""
    return {**environ, "PATH": os.pathsep.join(path_outside(root, environ))}


def is_outside(path: str, root: str) -> bool:
    """Whether a path is absolute and neither ends in the workspace nor passes through it."""
    steps = (Path(path), *Path(path).parents)
    return os.path.isabs(path) and not any(within(os.path.realpath(at), root) for at in steps)


def find_outside(name: str, root: str, environ: Mapping[str, str]) -> str | None:
    import shutil

    found = (shutil.which(name, path=folder) for folder in path_outside(root, environ))
    return next((program for program in found if program and is_outside(program, root)), None)


def find_program(name: str, cwd: str, path: str) -> str:
    folders = [""] if "/" in name else path.split(os.pathsep)
    candidates = [os.path.join(cwd, folder, name) for folder in folders]
    for candidate in candidates:
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            return candidate
    if any(map(os.path.exists, candidates)):
        raise RunError(f"cannot run {excerpt(name)}: it is not an executable file")
    hint = "; name the program alone, and give its arguments apart" if " " in name else ""
    raise RunError(f"cannot run {excerpt(name)}: there is no such program{hint}")


def own_path(environ: Mapping[str, str]) -> list[str]:
    """The absolute folders on PATH. A relative one would depend on where the command runs."""
    return list(filter(os.path.isabs, environ.get("PATH", os.defpath).split(os.pathsep)))


def home_folders(environ: Mapping[str, str]) -> list[str]:
    """`$HOME`, and the account's own folder if that is another."""
    homes = [environ.get("HOME", "")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return list(dict.fromkeys(map(os.path.normpath, filter(os.path.isabs, homes))))


def project_top(root: str, environ: Mapping[str, str]) -> str:
    """The top of the repository around the workspace, or else the workspace.

    A repository that holds a home folder or `/tmp` is no project.
    """
    top = work_tree_of(root) or root
    private = map(os.path.realpath, ("/tmp", *home_folders(environ)))
    return root if top == root or any(within(folder, top) for folder in private) else top


def _project_folders(root: str, cwd: str, environ: Mapping[str, str]) -> list[str]:
    start, top = Path(root, cwd), project_top(root, environ)
    upwards = [folder for folder in (start, *start.parents) if folder.is_relative_to(top)]
    nearest = (
        next(filter(os.path.isdir, (str(folder / name) for folder in upwards)), None)
        for name in _PROJECT_PROGRAMS
    )
    return [folder for folder in nearest if folder]
