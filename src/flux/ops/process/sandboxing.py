"""The sandbox of a call's command, and what to say when the sandbox made it fail."""

from msgspec.structs import replace

from flux.envelope.confinement import is_confined
from flux.envelope.operation import Call
from flux.envelope.rules import Rule
from flux.ops.process.outputs import printed
from flux.system.commands import Exit, Sandbox
from flux.system.path_limits import PathLimits, PathRule, SecretLimits


async def sandbox_for(call: Call) -> Sandbox | None:
    return await with_limits(call, call.run.settings.sandbox if is_confined(call) else None)


async def with_limits(call: Call, sandbox: Sandbox | None) -> Sandbox | None:
    """The sandbox with the call's limits, which also bind where only a remote system confines."""
    limits = path_limits(call)
    if sandbox:
        return replace(sandbox, paths=limits)
    if (limits.unreadable or limits.unwritable) and (await call.run.system.describe()).confines:
        return Sandbox(paths=limits, narrows=False)
    return None


def path_limits(call: Call) -> PathLimits:
    """The rules on paths that bind the call's command. What would ask binds if nobody approved."""
    policy, caller = call.run.gate.policy, call.run.gate.caller.name
    is_approved = call.grant.how == "person" or call.run.approvals.assume_yes
    binding = ("deny",) if is_approved else ("deny", "ask")

    def rules(op: str, *decisions: str) -> list[Rule]:
        own = [rule for rule in policy.rules if rule.caller in (None, caller) and rule.names(op)]
        return [rule for decision in decisions for rule in own if rule.decision == decision]

    def limits(op: str) -> tuple[PathRule, ...]:
        return tuple(
            PathRule(rule.paths, f"{rule.decision} {rule} in {rule.origin}")
            for rule in rules(op, *binding)
        )

    secrets = SecretLimits(
        listed=tuple(rule.paths for rule in policy.secret_files),
        readable=tuple(rule.paths for rule in rules("read", "allow")),
        writable=tuple(rule.paths for rule in rules("write", "allow")),
    )
    return PathLimits(
        read_only=policy.mode == "plan",
        unreadable=limits("read"),
        unwritable=limits("write"),
        secrets=None if is_approved else secrets,
    )


def failure_cause(call: Call, exit: Exit) -> str:
    """What the sandbox did to make the command fail, if its output shows that."""
    if not is_confined(call):
        return ""
    from flux.ops.process.failure_causes import sandbox_causes

    sandbox = replace(call.run.settings.sandbox, paths=path_limits(call))
    # The policy knows where the workspace is on a remote system, and the journal does not.
    roots = (rule.paths.workspace for rule in call.run.gate.policy.secret_files)
    root = next(filter(None, roots), call.run.journal.opened.workspace)
    cwd = call.arguments.get("cwd", ".")
    return sandbox_causes(printed(exit, call.run.secrets), sandbox, root, cwd)
