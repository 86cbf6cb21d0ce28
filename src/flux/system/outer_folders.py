"""The folders besides the workspace that operations may reach. By default there are none."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from flux.exceptions import UserError


class OuterFolders(Struct, frozen=True):
    """All paths are absolute and real."""

    repository: str | None = None
    """The top of the repository above the workspace, which may be read."""
    added: tuple[str, ...] = ()
    """The folders that may be read and written, as the workspace may."""
    programs: tuple[str, ...] = ()
    """The folders on PATH within those. They stay read-only: Flux runs git and bwrap from PATH."""


NO_OUTER_FOLDERS = OuterFolders()


def outer_folders(
    root: str,
    environ: Mapping[str, str],
    read_repository: bool,
    add_dirs: Iterable[str | os.PathLike[str]],
) -> OuterFolders:
    """Those of the workspace at `root`, from which a relative path in `add_dirs` starts."""
    real = (os.path.realpath(os.path.join(root, folder)) for folder in add_dirs)
    added = tuple(folder for folder in dict.fromkeys(real) if folder != root)
    if not (added or read_repository) or (not added and os.path.isfile(f"{root}/.git/HEAD")):
        return NO_OUTER_FOLDERS
    from flux.system.environment import own_path, project_top, within

    for folder in added:
        if not os.path.isdir(folder):
            raise UserError(f"cannot add {folder}: it is not a folder")
        if link := _link_in(folder, own_path(environ)):
            raise UserError(
                f"cannot add {folder}: PATH goes through its link {link}, which the agent could"
                " replace; put the link's target on PATH instead"
            )
    top = project_top(root, environ) if read_repository else root
    programs = (
        path
        for path in map(os.path.realpath, own_path(environ) if added else ())
        if any(within(path, folder) for folder in added) and not within(path, root)
    )
    return OuterFolders(None if top == root else top, added, tuple(programs))


def _link_in(folder: str, paths: Iterable[str]) -> Path | None:
    """A symbolic link in that folder through which one of the paths goes."""
    steps = (step for path in map(Path, paths) for step in (path, *path.parents))
    links = (step for step in steps if os.path.islink(step))
    return next((link for link in links if link.parent.resolve().is_relative_to(folder)), None)
