"""The sandbox of a call's command, and what to say when the sandbox made it fail."""

from flux.envelope.confinement import is_confined
from flux.envelope.operation import Call
from flux.system.commands import Exit, Sandbox


async def sandbox_for(call: Call) -> Sandbox | None:
    return call.run.settings.sandbox if is_confined(call) else None


def failure_cause(call: Call, exit: Exit) -> str:
    if not is_confined(call):
        return ""
    network = "" if call.run.settings.sandbox.network else ", and has no network"
    return f"it ran in the sandbox, which hides the home folder, keeps .git read-only{network}"
