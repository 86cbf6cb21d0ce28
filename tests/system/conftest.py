"""The contract suite's fixtures. Each implementation of `System` is one entry of `SYSTEMS`."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

from flux.exceptions import Denied
from flux.system.base import FileAction, Rehearsal, System
from flux.system.local import LocalSystem

SYSTEMS = {"local": LocalSystem}


@pytest.fixture
def root(tmp_path: Path) -> Path:
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture(params=SYSTEMS)
def open_system(request: pytest.FixtureRequest) -> Callable[[Path, Sequence[Path]], System]:
    return SYSTEMS[request.param]


@pytest.fixture
def system(open_system: Callable[[Path, Sequence[Path]], System], root: Path) -> System:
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
def rehearse(system: System) -> Callable[..., Rehearsal]:
    def rehearse(action: FileAction, whole: bool = False) -> Rehearsal:
        (rehearsal,) = asyncio.run(system.rehearse([action], whole=whole))
        if rehearsal.denied:
            raise Denied(rehearsal.problem)
        return rehearsal

    return rehearse


@pytest.fixture
def do(system: System, rehearse: Callable[..., Rehearsal]) -> Callable[..., Rehearsal]:
    """Rehearse an action and apply it, checking that `settle` sees both sides."""

    def do(action: FileAction, whole: bool = False) -> Rehearsal:
        rehearsal = rehearse(action, whole)
        assert rehearsal.problem is None
        assert asyncio.run(system.settle(rehearsal.changes)) == "untouched"
        asyncio.run(system.apply(action, rehearsal.changes))
        assert asyncio.run(system.settle(rehearsal.changes)) == "applied"
        return rehearsal

    return do
