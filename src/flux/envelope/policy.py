"""The policy: one pure function from a caller, an operation and its subjects to a verdict.

For each subject the strictest matching rule decides, and where none matches, a default. The
strictest subject then decides for the call. The mode `auto` widens two defaults, and `plan` refuses
every change and all that would ask.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from flux.envelope.confinement import CONFINED, Confinement
from flux.envelope.modes import Mode as Mode
from flux.envelope.operation import Operation
from flux.envelope.rules import Decision, Rule
from flux.envelope.site import dotted
from flux.journal.records import Subject
from flux.lang.effects import HARMLESS
from flux.system.protected_paths import fold, write_protection
from flux.system.secret_names import is_usual_secret_file
from flux.values import digest

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


class Caller(Struct, frozen=True):
    """Who a run acts for. It never changes during the run."""

    name: str


class Verdict(Struct, frozen=True):
    """The policy's decision on a call."""

    decision: Decision
    rule: str  # What decided, in words for the person who may want to change it.
    needs_person: str | None = None  # Why no rule, `--yes` or "always" can answer this `ask`.


def for_a_person(why: str) -> Verdict:
    """The verdict on a call that only a person can approve."""
    return Verdict("ask", f"built in: only a person can approve this, as {why}", why)


class Policy(Struct, frozen=True):
    """The permission rules of a run."""

    rules: tuple[Rule, ...] = ()
    secret_files: tuple[Rule, ...] = ()  # Added to the usual ones. They ask unless a rule allows.
    unattended: str | None = None  # If set, `ask` becomes `deny`, and this text names the remedy.
    mode: Mode = "ask"

    def is_secret_file(self, path: str) -> bool:
        return is_usual_secret_file(path) or any(it.covers_path(path) for it in self.secret_files)

    def adding(self, rules: Iterable[Rule]) -> "Policy":
        return replace(self, rules=(*self.rules, *rules))

    def answered(self, operation: Operation, subjects: Sequence[Subject]) -> "Policy":
        """Without the `ask` rules that a person has answered by approving this call."""
        asked = [
            rule
            for rule in self.rules
            if rule.decision == "ask" and any(rule.matches(operation.name, s) for s in subjects)
        ]
        return replace(self, rules=tuple(rule for rule in self.rules if rule not in asked))

    def digest(self) -> str:
        """The same for the same rules, in any order and from any file.

        The mode is left out: it does not change what a person approved, and calls are judged again.
        """
        meanings = [
            sorted({(rule.decision, str(rule), rule.caller or "") for rule in rules})
            for rules in (self.rules, self.secret_files)
        ]
        return digest(meanings)


_READS = Verdict("allow", "default: reads are allowed")
_CONTAINERS = Verdict("allow", "default: the calls inside it are judged one by one")
_LOOP = Verdict("allow", "built in: the agent loop's own calls are judged one by one")
_WRITES = Verdict("ask", "default: writes ask")
_PROCESSES = Verdict("ask", "default: processes ask")
_HOSTS = Verdict("ask", "default: hosts ask")
_SECRET_FILES = Verdict("ask", "default: secret_files ask")
_OTHERS = Verdict("ask", "default: all but low-risk reads ask")
_DECLARED = {
    "allow": Verdict("allow", "default: the program that supplied it allows it"),
    "ask": Verdict("ask", "default: it needs approval"),
}
_AUTO_EDITS = Verdict("allow", "auto mode: edits in the workspace are allowed")
_FLUX_FILES = Verdict("ask", "auto mode: edits under .flux ask")
_PLAN_REFUSES = Verdict("deny", "plan mode: changes are refused until the user leaves this mode")
_DESTRUCTIVE = Verdict("ask", "built in: destructive calls always ask")


def decide(
    policy: Policy,
    caller: Caller,
    operation: Operation,
    subjects: Sequence[Subject],
    confinement: Confinement = CONFINED,
) -> Verdict:
    """`confinement` is where the call's command would run. It counts only for a command."""
    if operation.is_stage or (operation.internal and not operation.effects):
        return _LOOP
    leaves = not confinement.confined and operation.runs_commands and not operation.is_read
    rules = replace(policy, mode="ask") if leaves else policy
    verdict = _decide_subject(rules, caller, operation, subjects[0] if subjects else None)
    for subject in subjects[1:]:
        verdict = _stricter(verdict, _decide_subject(rules, caller, operation, subject))
    if operation.risk == "critical":
        verdict = _stricter(verdict, _DESTRUCTIVE)
    if verdict.decision == "deny":
        return verdict
    if leaves and confinement.why_not:
        verdict = _outside_the_sandbox(policy, verdict, confinement)
    elif policy.mode == "plan" and _changes(operation, subjects):
        verdict = _PLAN_REFUSES
    return unless_nobody_is_asked(policy, verdict) if verdict.decision == "ask" else verdict


def unless_nobody_is_asked(policy: Policy, verdict: Verdict) -> Verdict:
    """The verdict, or a denial in place of an `ask` that this run puts to nobody."""
    if verdict.decision == "ask" and policy.mode == "plan":
        return Verdict("deny", f"{verdict.rule}; plan mode refuses what would ask")
    if verdict.decision == "ask" and policy.unattended:
        return Verdict("deny", f"{verdict.rule}; nobody can approve it: {policy.unattended}")
    return verdict


def _outside_the_sandbox(policy: Policy, verdict: Verdict, confinement: Confinement) -> Verdict:
    why = confinement.why_not or ""
    if policy.mode == "plan":
        return Verdict("deny", f"plan mode runs commands only in the sandbox, and {why}")
    if confinement.requested:
        return for_a_person(why)
    if confinement.unavailable:  # Whatever rule allows it: the model may have edited what it runs.
        return Verdict("ask", f"auto mode: commands ask, because {why}")
    return Verdict(verdict.decision, f"{verdict.rule}; not confined, because {why}")


def _changes(operation: Operation, subjects: Sequence[Subject]) -> bool:
    """Whether the call may change anything, given that the sandbox's workspace is read-only."""
    is_command = operation.runs_commands and any(each.kind == "process" for each in subjects)
    only_reads = operation.effects <= HARMLESS or (
        operation.effects <= {*HARMLESS, "network"} and operation.idempotency == "idempotent"
    )
    return not (is_command or only_reads or operation.container)


def _stricter(earlier: Verdict, later: Verdict) -> Verdict:
    """The later verdict wins a tie, because an operation lists what it changes last."""
    return earlier if _STRICTNESS[earlier.decision] > _STRICTNESS[later.decision] else later


def _decide_subject(
    policy: Policy, caller: Caller, operation: Operation, subject: Subject | None
) -> Verdict:
    if subject and subject.kind == "write" and (reason := write_protection(subject.name)):
        return Verdict("deny", f"built in: {reason}")
    matching = policy.rules and [
        rule
        for rule in policy.rules
        if rule.caller in (None, caller.name) and _applies(rule, operation, subject)
    ]
    if matching:
        rule = max(matching, key=lambda rule: _STRICTNESS[rule.decision])
        return Verdict(rule.decision, f"{rule.decision} {rule} in {rule.origin}")
    return _default(policy, operation, subject)


def _applies(rule: Rule, operation: Operation, subject: Subject | None) -> bool:
    names = [operation.name]
    if operation.alias_of and rule.decision != "allow":
        names += [operation.alias_of, dotted(operation.alias_of), dotted(operation.name)]
    elif operation.alias_of and rule.op == dotted(operation.name).lower():
        names.append(rule.op)  # Spelt out only: `git.*` must not come to allow `git-host-push`.
    return any(rule.matches(name, subject) for name in names)


def _default(policy: Policy, operation: Operation, subject: Subject | None) -> Verdict:
    if operation.default:
        return _DECLARED[operation.default]
    if subject.kind == "write" if subject else operation.files:
        is_auto = policy.mode == "auto" and operation.files
        return _auto_edit(policy, subject.name) if subject and is_auto else _WRITES
    if subject and subject.kind == "process" and operation.runs_commands and policy.mode != "ask":
        return Verdict("allow", f"{policy.mode} mode: confined commands are allowed")
    if subject and not subject.is_path:
        return _HOSTS if subject.kind == "host" else _PROCESSES
    if subject and policy.is_secret_file(subject.name):
        return _SECRET_FILES
    if operation.container:
        return _CONTAINERS
    # A file effect's reads are allowed, since what it writes is authorized separately.
    return _READS if operation.files or (operation.is_read and operation.risk == "low") else _OTHERS


def _auto_edit(policy: Policy, path: str) -> Verdict:
    """What is under `.flux` instructs later runs, and no confined command can write there."""
    if ".flux" in fold(path).split("/"):
        return _FLUX_FILES
    return _SECRET_FILES if policy.is_secret_file(path) else _AUTO_EDITS
