"""Chooses which of the host's files the sandbox sees. Anything not listed here is absent.

Neither the workspace nor a call can cause more to be shown.
"""

import os
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from glob import glob
from pathlib import Path

from flux.exceptions import Denied
from flux.system.commands import Sandbox
from flux.system.environment import (
    TOOLCHAIN_FOLDERS,
    Profile,
    home_folders,
    is_outside,
    project_top,
    within,
)
from flux.system.mounts import Mounts
from flux.system.outer_folders import NO_OUTER_FOLDERS, OuterFolders

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys"),
    *("/nix/store", "/gnu/store", "/snap", "/home/linuxbrew/.linuxbrew"),
)
# Root can read these by owning them, even without its capabilities.
_SYSTEM_SECRETS = ("/etc/*shadow*", "/etc/ssh/*_key", "/etc/ssl/private")
_TOOLCHAINS = (
    *(".pyenv", ".local/lib", ".local/pipx", ".local/share/pipx", ".local/share/uv/python"),
    *(".local/share/uv/tools", ".local/share/virtualenvs", ".cache/pypoetry/virtualenvs"),
    *(".virtualenvs", ".conda/envs", "miniconda3", "miniforge3", "anaconda3"),
    *(".nvm", ".volta", ".bun", ".local/share/fnm", ".local/share/pnpm", ".cache/node/corepack"),
    *(".cargo", ".rustup", "go/bin", "go/pkg", ".m2/repository", ".sdkman/candidates"),
    *(".rbenv", ".asdf", ".tool-versions", ".local/share/mise"),
)
_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_TOOLCHAIN_SECRETS = ("credentials", "credentials.toml", ".condarc", ".npmrc", "etc/npmrc")
_PROTECTED = (".git", ".flux", ".flux/config.toml")
_PROJECT_DOTFILES = (".git", ".gitignore", ".gitattributes", ".flux", ".venv")


def mount_arguments(
    root: str,
    hidden: Sequence[Path],
    environ: Mapping[str, str],
    sandbox: Sandbox,
    profile: Profile,
    held: ExitStack,
    binds: Sequence[tuple[str, str]] = (),
    outer: OuterFolders = NO_OUTER_FOLDERS,
) -> list[str]:
    """Bubblewrap's arguments for the mounts. Each step here overrides those before it.

    `binds` are writable folders of Flux's own, each with the place where the command sees it.
    """
    mounts, limits, top = Mounts(held), sandbox.paths, project_top(root, environ)
    homes = [home for home in home_folders(environ) if home not in ("/", *_SYSTEM)]
    for folder in _SYSTEM:
        mounts.put(folder, "read")
    outer_homes = (home for home in homes if not within(os.path.realpath(home), root))
    for folder in ("/tmp", "/var/tmp", *outer_homes):
        mounts.put(folder, "scratch")
    for source, target in binds:
        mounts.lend(source, target)
    mounts.put(top, "read")
    worked_in = (root, *outer.added)
    for folder in worked_in:
        mounts.put(folder, "write")
    writable = [] if limits.read_only else list(_writable(sandbox, root, homes))
    for folder in writable:
        mounts.put(folder, "write")
    for home in homes:
        _hide_dotfiles(mounts, os.path.realpath(home))
    _uncover_toolchains(mounts, [*worked_in, *writable], homes, environ)
    for secret in (path for pattern in _SYSTEM_SECRETS for path in glob(pattern)):
        mounts.hide(secret)
    for socket in _listening_sockets():
        mounts.hide(socket)
    for folder in worked_in:
        if limits.read_only:
            mounts.freeze(folder)
        _protect_project(mounts, folder)
    _protect_outer(mounts, root, outer)
    _apply(mounts, profile)
    if sandbox.network or profile.network:
        mounts.uncover("/etc/resolv.conf")
        _adopt_ssh_config(mounts, homes)
    # Where git runs no other program, its operation has checked the rules.
    if limits.names_paths and (profile.hazard or not profile.needs_history):
        from flux.system.rule_mounts import apply_limits

        apply_limits(mounts, root, top, limits, profile, environ, outer.added)
    for state in map(os.path.abspath, hidden):
        mounts.reserve(state)
        mounts.hide(state)
    return mounts.arguments()


def _writable(sandbox: Sandbox, root: str, homes: Sequence[str]) -> Iterator[str]:
    for name in sandbox.writable:
        spelt = homes[0] + name[1:] if homes and name.partition("/")[0] == "~" else name
        folder = os.path.normpath(os.path.join(root, spelt))
        if _is_fixed(folder, root):
            if not os.path.exists(folder):
                os.makedirs(folder)
            yield folder


def _is_fixed(path: str, writable: str) -> bool:
    """Whether no link in a writable folder, which a process could have made, bends this path."""
    return os.path.realpath(path) == path or is_outside(path, writable)


def _hide_dotfiles(mounts: Mounts, home: str) -> None:
    """Where the home folder is itself writable, the credentials in it must still be covered."""
    if mounts.access(home) == "write" and os.path.isdir(home):
        for name in os.listdir(home):
            real = os.path.realpath(os.path.join(home, name))
            is_private = name.startswith(".") and name not in _PROJECT_DOTFILES
            if is_private and real not in mounts and mounts.access(real) == "write":
                mounts.put(real, "hidden")


def _uncover_toolchains(
    mounts: Mounts, writable: Sequence[str], homes: Sequence[str], environ: Mapping[str, str]
) -> None:
    programs = [folder for folder in environ.get("PATH", "").split(os.pathsep) if folder]
    prefixes = [os.path.dirname(folder) for folder in programs if folder.endswith("/bin")]
    locations = [
        *(f"{home}/{name}" for home in homes for name in _TOOLCHAINS),
        *(environ[name] for name in TOOLCHAIN_FOLDERS if name in environ),
        sys.base_prefix,
        *programs,
        *(f"{prefix}/{name}" for prefix in prefixes for name in _BESIDE_PROGRAMS),
    ]
    private = ["/tmp", "/var/tmp", "/run", *map(os.path.realpath, homes)]
    found = [
        location
        for location in map(os.path.normpath, dict.fromkeys(locations))
        if os.path.isabs(location) and os.path.exists(location)
        if all(_is_fixed(location, os.path.realpath(folder)) for folder in writable)
        if not any(within(folder, os.path.realpath(location)) for folder in private)
    ]
    for location in found:
        mounts.uncover(location)
    for secret in (f"{location}/{name}" for location in found for name in _TOOLCHAIN_SECRETS):
        if os.path.isfile(secret):
            mounts.hide(secret)


def _listening_sockets() -> Iterator[str]:
    """A read-only mount does not stop a connection, so each of the host's sockets is covered."""
    with suppress(FileNotFoundError), open("/proc/net/unix", "rb") as table:
        for path in {
            os.fsdecode(row.rstrip(b"\n").split(None, 7)[-1]) for row in table if b"/" in row
        }:
            with suppress(OSError):
                if os.path.isabs(path) and stat.S_ISSOCK(os.lstat(path).st_mode):
                    yield path


def _protect_project(mounts: Mounts, root: str) -> None:
    for name in _PROTECTED:
        path = os.path.join(root, name)
        if os.path.islink(path):
            raise Denied(
                f"the sandbox cannot keep {name} read-only, since it is a symbolic link; put the"
                " real one there, or pass --no-sandbox"
            )
        mounts.reserve(path)
        mounts.freeze(path)
    if os.path.isfile(pointer := os.path.join(root, ".git")):
        with open(pointer, "rb") as file:
            target = os.fsdecode(file.readline(4096).partition(b"\0")[0].rstrip())
        if target.startswith("gitdir: "):
            mounts.freeze(os.path.join(root, target.removeprefix("gitdir: ")))


def _protect_outer(mounts: Mounts, root: str, outer: OuterFolders) -> None:
    """The projects between an added folder and the workspace, and the programs on PATH."""
    for folder in map(str, Path(root).parents if outer.added else ()):
        if any(folder != added and within(folder, added) for added in outer.added):
            _protect_project(mounts, folder)
    for programs in outer.programs:
        mounts.reserve(programs)
        mounts.freeze(programs)


def _adopt_ssh_config(mounts: Mounts, homes: Sequence[str]) -> None:
    if os.getuid() != 0:
        from flux.system.ssh_config import root_owned_config

        for path, content in root_owned_config(homes).items():
            mounts.replace(path, content)


def _apply(mounts: Mounts, profile: Profile) -> None:
    for path in profile.readable:
        mounts.uncover(path)
    for path in profile.writable:
        mounts.put(path, "write")
    for path in profile.frozen:
        mounts.freeze(path)
