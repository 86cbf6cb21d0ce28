"""The sandbox of a call's command, and what to say when the sandbox made it fail."""

from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.command_limits import path_limits
from flux.envelope.confinement import is_confined
from flux.envelope.operation import Call
from flux.ops.process.outputs import printed
from flux.system.base import System
from flux.system.commands import Exit, Sandbox
from flux.system.path_limits import PathLimits


class _Place(Struct, frozen=True):
    """Where a confined command runs."""

    sandbox: Sandbox
    cwd: str


_BACKGROUND: WeakKeyDictionary[System, dict[str, _Place | None]] = WeakKeyDictionary()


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
    limits = path_limits(gate.policy, gate.caller.name, is_approved=is_approved)
    return replace(limits, read_only=limits.read_only or call.confinement.read_only)


def failure_cause(call: Call, exit: Exit) -> str:
    """What the sandbox did to make the command fail, if its output shows that."""
    return _cause(call, exit, _place_of(call))


def remember_sandbox(call: Call, id: str) -> None:
    """Keep the sandbox of a background process, whose failure a later call reports."""
    _BACKGROUND.setdefault(call.run.system, {})[id] = _place_of(call)


def background_failure_cause(call: Call, id: str, exit: Exit) -> str:
    return _cause(call, exit, _BACKGROUND.get(call.run.system, {}).get(id))


def _place_of(call: Call) -> _Place | None:
    if not is_confined(call):
        return None
    sandbox = replace(call.run.settings.sandbox, paths=_limits(call))
    return _Place(sandbox, call.arguments.get("cwd", "."))


def _cause(call: Call, exit: Exit, place: _Place | None) -> str:
    if place is None:
        return ""
    from flux.ops.process.failure_causes import sandbox_causes

    # The policy knows where the workspace is on a remote system, and the journal does not.
    roots = (rule.paths.workspace for rule in call.run.gate.policy.secret_files)
    root = next(filter(None, roots), call.run.journal.opened.workspace)
    return sandbox_causes(printed(exit, call.run.secrets), place.sandbox, root, place.cwd)
