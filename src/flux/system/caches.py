"""The download caches of confined commands, which are one workspace's and never the user's own.

What the user has already downloaded is offered read-only, so that it still builds offline.
"""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from flux.system.environment import find_outside

PLACE = "/var/cache/flux"
"""Where a command sees them."""

_FOLDERS = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "YARN_CACHE_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "CARGO_HOME": "cargo",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": "go-build",
}
_CARGO_PARTS = ("config.toml", "config", "registry/cache", "registry/index", "git/db")


def cache_variables(root: str, environ: Mapping[str, str]) -> dict[str, str]:
    variables = {name: f"{PLACE}/{folder}" for name, folder in _FOLDERS.items()}
    variables["UV_LINK_MODE"] = "copy"  # No hard link crosses from one mount to another.
    # A look for a newer version would ask a person about a host that the work does not need.
    variables |= {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    go_path = environ.get("GOPATH", "").partition(":")[0] or f"{environ.get('HOME')}/go"
    modules = Path(environ.get("GOMODCACHE") or f"{go_path}/pkg/mod", "cache/download")
    has_modules = modules.is_absolute() and os.path.isdir(modules)
    if has_modules and (go := find_outside("go", root, environ)) and (usual := _go_proxy(go)):
        variables["GOPROXY"] = f"{modules.as_uri()},{usual}"
    return variables


@lru_cache
def _go_proxy(go: str) -> str:
    """Go's own default. The user's setting is not read, since it may hold a password."""
    env = {"GOENV": "off", "GOTOOLCHAIN": "local", "GOPATH": "/nonexistent"}
    with suppress(OSError, subprocess.SubprocessError):
        argv = [go, "env", "GOPROXY"]
        return subprocess.run(
            argv, cwd="/", env=env, capture_output=True, text=True, timeout=10
        ).stdout.strip()
    return ""


def may_use_cargo(argv: Sequence[str], cwd: str) -> bool:
    folders = (Path(cwd), *Path(cwd).parents)
    in_crate = any(os.path.exists(folder / "Cargo.toml") for folder in folders)
    return in_crate or any("cargo" in word for word in argv)


def link_crates(caches: Path, environ: Mapping[str, str]) -> None:
    """Give the cache a link to each of the user's crates, since cargo reads only one home."""
    own = environ.get("CARGO_HOME") or f"{environ.get('HOME')}/.cargo"
    if os.path.isabs(own):
        folder = os.open(caches, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in _CARGO_PARTS:
                _link(os.path.join(own, part), folder, ["cargo", *part.split("/")])
        finally:
            os.close(folder)


def _link(source: str, folder: int, names: Sequence[str]) -> None:
    """Mirror `source` at `names` in `folder`, following no link that a command left there."""
    name, *rest = names
    with suppress(OSError):
        if not rest and os.path.isfile(source):
            os.symlink(source, name, dir_fd=folder)
        elif os.path.exists(source):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            try:
                if rest:
                    _link(source, inner, rest)
                else:
                    for child in set(os.listdir(source)) - {"FETCH_HEAD"}:  # A fetch rewrites it.
                        _link(os.path.join(source, child), inner, [child])
            finally:
                os.close(inner)
