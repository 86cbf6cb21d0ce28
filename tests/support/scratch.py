"""Scratch folders in memory, where a sync costs nothing."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

_MEMORY = Path("/dev/shm")
_ROOM = 2 << 30
# These are about files, mounts and durability, so they get the machine's own file system.
_ON_DISK = tuple(Path(__file__).parents[1] / name for name in ("system", "ops", "journal"))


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
    folder = Path(tempfile.mkdtemp(prefix="pytest-", dir=_MEMORY)).resolve()
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def tmp_path(request, memory_folder, tmp_path_factory):
    """As pytest's own, but in memory where it can be, and then removed after the test."""
    name = re.sub(r"\W", "_", request.node.name)[:30]
    if memory_folder is None or any(map(request.path.is_relative_to, _ON_DISK)):
        yield tmp_path_factory.mktemp(name)
        return
    folder = Path(tempfile.mkdtemp(prefix=name, dir=memory_folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)
