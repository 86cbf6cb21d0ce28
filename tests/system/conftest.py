"""The contract suite's fixtures. Each implementation of `System` is one entry of `SYSTEMS`."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from flux.exceptions import Denied
from flux.system.base import DryRun, FileAction, System
from flux.system.local import LocalSystem
from flux.system.remote.client import RemoteSystem
from tests.support.remote import TOKEN, served_in_a_thread


def _local(new_system: Callable[[], System], servers: ExitStack) -> System:
    return new_system()


def _remote(new_system: Callable[[], System], servers: ExitStack) -> System:
    return RemoteSystem(servers.enter_context(served_in_a_thread(new_system)), TOKEN)


SYSTEMS = {"local": _local, "remote": _remote}


@pytest.fixture
def root(tmp_path: Path) -> Path:
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture(params=SYSTEMS)
def open_system(request: pytest.FixtureRequest) -> Iterator[Callable[..., System]]:
    """Takes the arguments of `LocalSystem`, and gives the system that reaches such a one."""
    with ExitStack() as servers:

        def open_system(*args: object, **options: object) -> System:
            return SYSTEMS[request.param](partial(LocalSystem, *args, **options), servers)

        yield open_system


@pytest.fixture
def system(open_system: Callable[..., System], root: Path) -> System:
    return open_system(root, [root / "state"])


@pytest.fixture
def put(root: Path) -> Callable[..., Path]:
    """Make a file behind the system's back."""

    def put(path: str, content: bytes = b"") -> Path:
        file = root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    return put


@pytest.fixture
def rehearse(system: System) -> Callable[..., DryRun]:
    def rehearse(action: FileAction, whole: bool = False) -> DryRun:
        (rehearsal,) = asyncio.run(system.dry_run([action], whole=whole))
        if rehearsal.denied:
            raise Denied(rehearsal.problem)
        return rehearsal

    return rehearse


@pytest.fixture
def do(system: System, rehearse: Callable[..., DryRun]) -> Callable[..., DryRun]:
    """Rehearse an action and apply it, checking that `settle` sees both sides."""

    def do(action: FileAction, whole: bool = False) -> DryRun:
        rehearsal = rehearse(action, whole)
        assert rehearsal.problem is None
        assert asyncio.run(system.settle(rehearsal.changes)) == "untouched"
        asyncio.run(system.apply(action, rehearsal.changes))
        assert asyncio.run(system.settle(rehearsal.changes)) == "applied"
        return rehearsal

    return do


@pytest.fixture
def gives_up_soon(monkeypatch):
    monkeypatch.setattr("flux.system.remote.client._RESEND_SECONDS", 0.1)
