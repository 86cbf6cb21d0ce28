"""Lists the folders in which a project keeps its roles, skills and commands."""

from collections.abc import Sequence
from posixpath import relpath

from flux.envelope.operation import Call
from flux.exceptions import RunError
from flux.system.base import Machine


def at_each_level(machine: Machine, names: Sequence[str]) -> list[str]:
    """The paths of those names in each folder from the repository's top to the workspace."""
    below = relpath(machine.workspace, machine.repository or machine.workspace)
    levels = range(0 if below == "." else below.count("/") + 1, -1, -1)
    return ["../" * depth + name for depth in levels for name in names]


async def project_folders(call: Call, names: Sequence[str]) -> list[str]:
    """Those folders at each level, from the repository's top to the workspace. The last wins."""
    return at_each_level(await call.run.system.describe(), names[::-1])


async def files_under(call: Call, folder: str, pattern: str) -> list[str]:
    """Sorted paths relative to the folder. One that is missing or out of reach has none."""
    system = call.run.system
    try:
        if not await system.exists(real := (await system.resolve(folder))[-1]):
            return []
        paths = await system.glob(real, pattern, ignored=True)
    except RunError:
        return []
    return sorted(path.removeprefix(f"{real}/") for path in paths)
