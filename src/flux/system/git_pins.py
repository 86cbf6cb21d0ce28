"""Placeholders in the git folder, which exist for as long as any confined git change runs.

Only what exists can be made read-only, and a new `commondir` would point git at other settings.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from flux.system.repository import Repository, children

_ITSELF = b"./\n"


@contextmanager
def pinned(repository: Repository) -> Iterator[None]:
    """Create the placeholders. Removing one unmounts it everywhere, so the last user does that."""
    common = Path(repository.common)
    with ExitStack() as held:
        lock = os.open(common, os.O_RDONLY | os.O_DIRECTORY)
        held.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_SH)
        held.callback(_unpin_if_last, common, lock)
        _pin(common, Path(repository.folder))
        yield


def _pin(common: Path, folder: Path) -> None:
    for name in ("hooks", "info", "modules"):
        (common / name).mkdir(exist_ok=True)
    for git_folder in (common, folder):
        with suppress(FileExistsError):
            (git_folder / "config.worktree").touch(exist_ok=False)
    if not (common / "commondir").exists():
        # It appears whole, since an empty one would stop any git that is starting.
        with tempfile.NamedTemporaryFile(dir=common, buffering=0) as draft:
            draft.write(_ITSELF)
            os.fchmod(draft.fileno(), 0o644)
            with suppress(FileExistsError):
                os.link(draft.name, common / "commondir")


def _unpin_if_last(common: Path, lock: int) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    _remove(common / "commondir", _ITSELF)
    for folder in (str(common), *children(f"{common}/worktrees")):
        _remove(Path(folder, "config.worktree"), b"")
    with suppress(OSError):
        (common / "modules").rmdir()


def _remove(file: Path, placeholder: bytes) -> None:
    with suppress(OSError):
        if file.is_file() and file.read_bytes() == placeholder:
            file.unlink()
