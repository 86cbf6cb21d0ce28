"""`needs_sandbox` skips a test where bubblewrap does not work. In CI the test runs, and fails."""

import asyncio
import io
import os
from pathlib import Path

import pytest

from flux.system.local import LocalSystem

_PROBLEM = asyncio.run(LocalSystem(Path(__file__).parent).sandbox_problem())

needs_sandbox = pytest.mark.skipif(
    _PROBLEM is not None and not os.environ.get("CI"), reason=_PROBLEM or ""
)


class Pulse:
    """A pipe that a script opens with `HOLD`, and that every process it then starts inherits."""

    HOLD = "exec 9>pulse; "

    def __init__(self, root: Path):
        os.mkfifo(root / "pulse")
        self._pipe = io.FileIO(os.open(root / "pulse", os.O_RDONLY | os.O_NONBLOCK))

    @property
    def beats(self) -> bool:
        return self._pipe.read(1) is None


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)
