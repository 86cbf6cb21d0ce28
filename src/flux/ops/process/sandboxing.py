"""The sandbox of a call's command, and what to say when the sandbox made it fail."""

from msgspec.structs import replace

from flux.envelope.command_limits import path_limits
from flux.envelope.confinement import is_confined
from flux.envelope.operation import Call
from flux.ops.process.outputs import printed
from flux.system.commands import Exit, Sandbox
from flux.system.path_limits import PathLimits


async def sandbox_for(call: Call) -> Sandbox | None:
    return await with_limits(call, call.run.settings.sandbox if is_confined(call) else None)


async def with_limits(call: Call, sandbox: Sandbox | None) -> Sandbox | None:
    """The sandbox with the call's limits, which also bind where only a remote system confines."""
    limits = _limits(call)
    if sandbox:
        return replace(sandbox, paths=limits)
    if (limits.unreadable or limits.unwritable) and (await call.run.system.describe()).confines:
        return Sandbox(paths=limits, narrows=False)
    return None


def _limits(call: Call) -> PathLimits:
    gate = call.run.gate
    is_approved = call.grant.how == "person" or call.run.approvals.assume_yes
    return path_limits(gate.policy, gate.caller.name, is_approved=is_approved)


def failure_cause(call: Call, exit: Exit) -> str:
    """What the sandbox did to make the command fail, if its output shows that."""
    if not is_confined(call):
        return ""
    from flux.ops.process.failure_causes import sandbox_causes

    sandbox = replace(call.run.settings.sandbox, paths=_limits(call))
    # The policy knows where the workspace is on a remote system, and the journal does not.
    roots = (rule.paths.workspace for rule in call.run.gate.policy.secret_files)
    root = next(filter(None, roots), call.run.journal.opened.workspace)
    cwd = call.arguments.get("cwd", ".")
    return sandbox_causes(printed(exit, call.run.secrets), sandbox, root, cwd)
