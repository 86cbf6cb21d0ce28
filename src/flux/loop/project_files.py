"""Lists the folders in which a project keeps its roles, skills and commands."""

from flux.envelope.operation import Call
from flux.exceptions import RunError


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
