"""Turns a policy's rules on paths and hosts into the limits of a confined command."""

from msgspec.structs import replace

from flux.envelope.policy import Policy
from flux.envelope.rules import CONNECT, Rule
from flux.journal.records import Subject
from flux.system.path_limits import PathLimits, PathRule, SecretLimits


def path_limits(policy: Policy, caller: str | None, *, is_approved: bool) -> PathLimits:
    """What would ask binds too, unless a person or `--yes` approved the command."""

    def rules(op: str, decision: str) -> list[Rule]:
        return [rule for rule in _rules(policy, caller, decision) if rule.names(op)]

    def limits(op: str) -> tuple[PathRule, ...]:
        return tuple(
            PathRule(rule.paths, f"{decision} {rule} in {rule.origin}")
            for decision in (("deny",) if is_approved else ("deny", "ask"))
            for rule in rules(op, decision)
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


def host_rules(policy: Policy, caller: str | None, *decisions: str) -> list[Rule]:
    """The rules that bear on a connection to some host."""
    rules, anywhere = _rules(policy, caller, *decisions), Subject("host", "")
    return [rule for rule in rules if replace(rule, pattern=None).matches(CONNECT, anywhere)]


def host_patterns(policy: Policy, caller: str | None, *decisions: str) -> tuple[str, ...]:
    return tuple(rule.pattern or "*" for rule in host_rules(policy, caller, *decisions))


def _rules(policy: Policy, caller: str | None, *decisions: str) -> list[Rule]:
    """A process with no `caller` serves them all, so every caller's restrictions bind it."""
    return [
        rule
        for rule in policy.rules
        if rule.decision in decisions
        if rule.caller in (None, caller) or (caller is None and rule.decision != "allow")
    ]
