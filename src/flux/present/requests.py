"""A run's requests as text: questions, approvals and effects in doubt."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, assert_never

from flux.envelope.confinement import UNCONFINED
from flux.envelope.rules import CONNECT
from flux.envelope.settings import Settings
from flux.journal.journal import unanswered
from flux.journal.records import CONFIRM, Action, Approval, Asked, Doubt, Question, Record
from flux.journal.views.irreversible import why_irreversible
from flux.present.terminal import DIFF_COLOURS, one_line
from flux.values import count, to_json, to_text

Printer: TypeAlias = Callable[[str, str | None], None]

TURN_WITHDRAWN = "The turn that was parked is withdrawn; what it proposed will not run."
WITHDRAWN = "That request no longer waits for an answer."


def open_requests(records: Sequence[Record]) -> dict[int, Asked]:
    """Those of a run that wait, numbered among all that it has made, so no number is used twice."""
    waiting = {id(asked) for asked in unanswered(records)}
    made = (record for record in records if isinstance(record, Asked))
    return {number: asked for number, asked in enumerate(made, 1) if id(asked) in waiting}


def question_parts(question: Question) -> tuple[str, list[str]]:
    """Its text, and the options that it offers."""
    match question.source:
        case {"question": text, "options": list(options)}:
            return to_text(text), [*map(to_text, options)]
    return to_text(question.source), []


def show_request(request: Question | Approval | Doubt, show: Printer) -> None:
    match request:
        case Question():
            text, options = question_parts(request)
            show(f"Question: {text}", "bold")
            for option in options:
                show(f"  - {one_line(option)}", None)
        case Approval():
            runnable = [action for action in request.actions if not action.refusal]
            show(f"Approval is needed for {count(len(runnable), 'action')}:", "bold")
            for number, action in enumerate(runnable, 1):
                _show_action(number, action, show)
        case Doubt():
            show(f"In doubt: {request.op} was started, and may or may not have happened.", "bold")
            show(f"  {to_json(request.input)}", None)
            show(f"  Nobody can tell, because {request.why.rstrip('.')}.", None)
        case _:
            assert_never(request)


def title_of(action: Action) -> str:
    what = " → ".join(dict.fromkeys(subject.name for subject in action.subjects))
    return f"{action.op}: {what}" if what else action.op


def is_command(action: Action) -> bool:
    return any(subject.kind == "process" for subject in action.subjects)


def note_of(action: Action) -> str:
    """Its risk, the rule that asks and, for a command, where it would run."""
    is_in_caution = action.needs_person and action.needs_person in action.rule
    parts = [
        f"{action.risk} risk",
        "only a person can approve it" if is_in_caution else action.rule,
    ]
    if action.confined:
        parts.append("runs in the sandbox")
    elif is_command(action) and "not confined" not in action.rule:
        parts.append("runs outside the sandbox")
    return "; ".join(parts)


def caution_of(action: Action) -> str:
    """Why only a person can approve it, as a sentence. Empty for any other action."""
    if not (why := action.needs_person):
        return ""
    if is_command(action) and (reason := action.input.get(UNCONFINED)):
        return one_line(f"It asks to leave the sandbox, with all your access. Its reason: {reason}")
    return one_line(f"Note that {why}.")


def always_saves(rules: Sequence[str], settings: Settings) -> str:
    saved = f"{', '.join(rules)} for this workspace"
    return one_line(
        f"{saved}: {warning}" if (warning := always_warning(rules, settings)) else saved
    )


def always_warning(rules: Sequence[str], settings: Settings) -> str:
    """What the rules allow beyond the actions that are shown."""
    operations = {rule.partition("(")[0] for rule in rules}
    if "proc.run" in operations:
        unconfined = "" if settings.always_sandbox else "; unconfined in ask mode"
        return f"with any further arguments{unconfined}"
    return "for every command in the sandbox" if CONNECT in operations else ""


def _show_action(number: int, action: Action, show: Printer) -> None:
    """Nothing is cut: what a person approves, they have been shown."""
    if action.op == CONFIRM:
        show(f"{number}. {action.input['message']}  [{action.risk} risk]", "bold")
        return
    show(one_line(f"{number}. {title_of(action)}  [{note_of(action)}]"), "bold")
    if caution := caution_of(action):
        show(f"   {caution}", "yellow")
    if not action.diff and action.input:
        show(f"   {to_json(action.input)}", None)
    for line in action.diff.removesuffix("\n").split("\n") if action.diff else ():
        show("   " + line.removesuffix("\r"), DIFF_COLOURS.get(line[:1]))
    if why := why_irreversible(action):
        show(f"   This cannot be undone: {why}.", "yellow")
