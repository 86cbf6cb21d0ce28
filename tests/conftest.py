import gc
import signal
import sys

import pytest

from tests.support.browser import browser  # noqa: F401
from tests.support.clock import advance  # noqa: F401
from tests.support.embedder import embedder  # noqa: F401
from tests.support.manual import manual  # noqa: F401
from tests.support.postgres import database, postgres  # noqa: F401
from tests.support.project import Project
from tests.support.scratch import memory_folder, tmp_path  # noqa: F401
from tests.support.temporal import temporal  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--on-disk", action="store_true", help="keep each test's folder, on disk")


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would each process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the bytecode of rewritten tests, and spares the collector what lasts all session."""
    gc.disable()
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = before
        gc.freeze()
        gc.enable()


@pytest.fixture
def project(tmp_path):  # noqa: F811
    project = Project(tmp_path)
    yield project
    project.store.close()
