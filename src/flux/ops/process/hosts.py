"""Judges the hosts that a call's confined command connects to, and records them.

A connection counts as a call of `sandbox.connect`. Only a rule, `[sandbox] hosts` or a person
allows one, and never `--yes` or a mode.
"""

from msgspec.structs import replace

from flux.envelope.approval import refusal_of
from flux.envelope.command_limits import host_patterns, host_rules
from flux.envelope.operation import Call, Operation, parameters, typed
from flux.envelope.rules import CONNECT
from flux.exceptions import Denied, FluxError
from flux.journal.journal import Journal
from flux.journal.records import DURING, Action, Decided, Subject
from flux.net.destinations import Destination, is_covered, is_named
from flux.system.commands import Exit, Sandbox
from flux.values import Json

_MOST_NAMED = 5


async def _never(call: Call) -> Json:
    raise Denied(f"{CONNECT} is what a command does, and cannot be called")


_CONNECT = Operation(
    name=CONNECT,
    description="Connect from the sandbox to a host.",
    schema=parameters(host=typed("string", "The host and its port.")),
    perform=_never,
    effects=frozenset({"network"}),
    risk="medium",
    idempotency="non_idempotent",
)


def _approved(journal: Journal) -> set[str]:
    """The destinations that a person has approved in this run."""
    return set()


def _patterns(call: Call, *decisions: str) -> tuple[str, ...]:
    return host_patterns(call.run.gate.policy, call.run.gate.caller.name, *decisions)


def with_hosts(call: Call, sandbox: Sandbox | None) -> Sandbox | None:
    """The sandbox, with what the rules and this run's approvals already say about hosts."""
    if sandbox is None:
        return None
    allowed = (*sandbox.hosts, *_patterns(call, "allow"), *call.run.journal.view(_approved))
    return replace(sandbox, hosts=allowed, withheld_hosts=_patterns(call, "deny", "ask"))


async def ask_about(call: Call, destination: Destination) -> str | None:
    """Why the command may not connect there, or None if it may."""
    name, approved = str(destination), call.run.journal.view(_approved)
    rules = host_rules(call.run.gate.policy, call.run.gate.caller.name, "deny", "ask")
    restricting = [rule for rule in rules if is_covered(destination, (rule.pattern or "*",))]
    rule = max(restricting, key=lambda rule: rule.decision == "deny", default=None)
    reason = f"{rule.decision} {rule} in {rule.origin}" if rule else "default: hosts ask"
    if rule and rule.decision == "deny":
        return f"it is denied ({reason})"
    allowed = (*call.run.settings.sandbox.hosts, *_patterns(call, "allow"))
    if name in approved or (not rule and is_named(destination, allowed)):
        return None
    if call.run.secrets.redact(name) != name:
        return "its name holds a secret"
    policy = call.run.gate.policy
    remedy = reason if rule else f'add "{name}" to `hosts` under [sandbox] in config.toml'
    if policy.mode == "plan":
        return f"plan mode asks about no host ({remedy})"
    if policy.unattended:
        return f"nobody can approve it ({remedy})"
    action = _action(call, destination, reason)
    try:
        receipt = await call.run.approvals.ask_during(call, name, _CONNECT, action)
    except FluxError as error:  # The command is under way, and its outcome must be recorded.
        return str(error)
    if receipt is None:
        return f"nobody is there to approve it ({remedy})"
    if not receipt.approved:
        return refusal_of(receipt)
    approved.add(name)
    return None


def _action(call: Call, destination: Destination, rule: str) -> Action:
    commands = [subject.name for subject in call.subjects if subject.kind == "process"]
    shown = {"host": str(destination), "command": commands[0] if commands else call.operation.name}
    if destination.private:
        place = f"{destination.name} is at {destination.host}," if destination.name else "it is"
        rule = f"{place} a private address; {rule}"
    return Action(
        CONNECT,
        call.run.secrets.redact(shown),
        subjects=(Subject("host", str(destination)),),
        effects=tuple(_CONNECT.effects),
        risk=_CONNECT.risk,
        rule=call.run.secrets.redact(rule),
    )


def record_hosts(call: Call, exit: Exit) -> None:
    """Journal the hosts that the command reached, and those that it was refused."""
    if exit.contacts:
        reached = [each.host for each in exit.contacts if not each.refusal]
        refused = [[each.host, each.refusal] for each in exit.contacts if each.refusal]
        value = call.run.secrets.redact({"reached": reached, "refused": refused})
        call.run.journal.append(Decided(call.site.step_of(f"{DURING}/hosts"), value))


def refused_hosts(exit: Exit) -> str:
    """What to tell the caller about the connections that were refused, if any were."""
    refused = [each for each in exit.contacts if each.refusal]
    named = [f"the sandbox refused {each.host}: {each.refusal}" for each in refused[:_MOST_NAMED]]
    more = len(refused) - len(named)
    return "; ".join([*named, f"it refused {more} more"] if more else named)
