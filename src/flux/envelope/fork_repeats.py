"""The check that makes a fork ask before it repeats a non-idempotent effect, despite any rule."""

from flux.envelope.operation import Operation
from flux.envelope.policy import Verdict
from flux.envelope.site import CallSite
from flux.envelope.validation import check_arguments
from flux.exceptions import RunError
from flux.journal.journal import Journal
from flux.journal.records import Action, Started
from flux.journal.views.fork_family import standing_effects
from flux.values import Object

_REPEATS = "built in: this fork would repeat an effect of session"


def ask_if_repeated(
    journal: Journal, site: CallSite, operation: Operation, arguments: Object, verdict: Verdict
) -> Verdict:
    """The verdict, or one that asks if a related session has made this call.

    A flow's call at the same step counts whatever its input, which may hold a time or a fresh id.
    """
    if not journal.opened.forked_from or verdict.decision == "deny":
        return verdict
    if operation.container or operation.idempotency == "idempotent":
        return verdict
    for session, started in journal.view(_standing):
        is_same_step = started.step == site.step and started.use is None
        if started.op == operation.name and (
            is_same_step or _arguments(operation, started) == arguments
        ):
            return Verdict("ask", f"{_REPEATS} {session}", verdict.needs_person)
    return verdict


def is_repeat(action: Action) -> bool:
    """Whether it was frozen as a repeat, which no rule can allow."""
    return action.rule.startswith(_REPEATS)


def _standing(journal: Journal) -> list[tuple[str, Started]]:
    return standing_effects(journal.store, journal.session, journal.records)


def _arguments(operation: Operation, started: Started) -> Object:
    """Its input as the gate would pass it on."""
    try:
        return check_arguments(operation.name, operation.schema, started.input)
    except RunError:
        return started.input
