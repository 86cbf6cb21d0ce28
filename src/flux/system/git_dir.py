"""The git folder that a confined process may read when it lies outside the workspace.

Anyone can write a `.git` file, so one counts only if the git folder that it names points back.
"""

import os
from collections.abc import Mapping

from flux.exceptions import RunError
from flux.system.environment import Profile, find_outside, is_outside, within
from flux.system.repository import Repository


def git_dir_profile(root: str, environ: Mapping[str, str]) -> Profile:
    repository = _outer_repository(root, environ)
    if repository is None or not _is_its_own(repository):
        return Profile()
    # The history of a home folder holds the dotfiles that the sandbox hides.
    if within(os.path.realpath(repository.home), repository.top):
        return Profile()
    # The workspace is a mount of its own, at whose edge git would stop looking.
    return Profile(
        env={"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"},
        readable=(repository.common, f"{repository.top}/.git"),
    )


def _outer_repository(root: str, environ: Mapping[str, str]) -> Repository | None:
    if os.path.isfile(f"{root}/.git/HEAD") or not (git := find_outside("git", root, environ)):
        return None
    try:
        return Repository.find(
            root, {"PATH": os.path.dirname(git), "HOME": environ.get("HOME", "")}
        )
    except RunError:
        return None  # A broken repository is no reason to refuse a program that may not need it.


def _is_its_own(repository: Repository) -> bool:
    folder, common = repository.folder, repository.common
    if not is_outside(folder, repository.root):
        return False
    if folder != common:
        # A linked work tree. `Repository` has checked where its `gitdir` leads.
        is_listed = os.path.dirname(folder) == f"{common}/worktrees"
        return is_listed and os.path.isfile(f"{folder}/gitdir")
    if folder == f"{repository.top}/.git":
        return True
    # A submodule's git folder names its work tree in a setting.
    setting = repository.get("core.worktree")
    if setting is None or not setting.trusted:
        return False
    return os.path.realpath(repository.path(setting.value, folder)) == repository.top
