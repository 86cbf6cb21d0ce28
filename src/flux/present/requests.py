"""A run's requests as text: questions, approvals and effects in doubt."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, assert_never

from flux.journal.journal import unanswered
from flux.journal.records import CONFIRM, Action, Approval, Asked, Doubt, Question, Record
from flux.journal.views.irreversible import why_irreversible
from flux.present.terminal import DIFF_COLOURS, one_line
from flux.values import count, to_json, to_text

Printer: TypeAlias = Callable[[str, str | None], None]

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


def always_saves(rules: Sequence[str]) -> str:
    saved = f"{', '.join(rules)} for this workspace"
    return one_line(f"{saved}: {warning}" if (warning := always_warning(rules)) else saved)


def always_warning(rules: Sequence[str]) -> str:
    runs_programs = any("proc.run" in rule for rule in rules)
    return "with any further arguments, and not confined by --yes" if runs_programs else ""


def _show_action(number: int, action: Action, show: Printer) -> None:
    """Nothing is cut: what a person approves, they have been shown."""
    if action.op == CONFIRM:
        show(f"{number}. {action.input['message']}  [{action.risk} risk]", "bold")
        return
    show(one_line(f"{number}. {title_of(action)}  [{action.risk} risk; {action.rule}]"), "bold")
    if not action.diff and action.input:
        show(f"   {to_json(action.input)}", None)
    for line in action.diff.removesuffix("\n").split("\n") if action.diff else ():
        show("   " + line.removesuffix("\r"), DIFF_COLOURS.get(line[:1]))
    if why := why_irreversible(action):
        show(f"   This cannot be undone: {why}.", "yellow")
