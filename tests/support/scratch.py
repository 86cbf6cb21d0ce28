"""Scratch folders in memory, where a sync costs nothing."""

import os
import re
import shutil
from itertools import count
from pathlib import Path

import pytest

_MEMORY = Path("/dev/shm")
_ROOM = 2 << 30
# These are about files, mounts and durability, so they get the machine's own file system.
_ON_DISK = tuple(Path(__file__).parents[1] / name for name in ("system", "ops", "journal"))
_numbers = count()


def _is_usable():
    """A container's is often small, and runs no programs."""
    if not os.access(_MEMORY, os.W_OK):
        return False
    found = os.statvfs(_MEMORY)
    return found.f_bavail * found.f_frsize >= _ROOM and not found.f_flag & os.ST_NOEXEC


@pytest.fixture(scope="session")
def memory_folder(request):
    """A folder that lasts for the session. None if there is no room, or with `--on-disk`."""
    if request.config.getoption("on_disk") or not _is_usable():
        yield None
        return
    # No name here is random, since tests look for words in messages that hold paths.
    folder = _MEMORY.resolve() / f"pytest-{os.getuid()}-{os.getpid()}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def tmp_path(request, memory_folder, tmp_path_factory):
    """As pytest's own, but in memory where it can be, and then removed after the test."""
    name = re.sub(r"\W", "_", request.node.name)[:30]
    if memory_folder is None or any(map(request.path.is_relative_to, _ON_DISK)):
        yield tmp_path_factory.mktemp(name)
        return
    folder = memory_folder / f"{name}{next(_numbers)}"
    folder.mkdir(mode=0o700)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)
