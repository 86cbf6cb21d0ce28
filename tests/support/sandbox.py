"""`needs_sandbox` skips a test where bubblewrap does not work. In CI the test runs, and fails."""

import asyncio
import os
from pathlib import Path

import pytest

from flux.system.local import LocalSystem

_PROBLEM = asyncio.run(LocalSystem(Path(__file__).parent).sandbox_problem())

needs_sandbox = pytest.mark.skipif(
    _PROBLEM is not None and not os.environ.get("CI"), reason=_PROBLEM or ""
)
