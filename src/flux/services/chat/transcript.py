"""A chat's transcript, made from activities. A resumed session reads as it did live."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from flux.envelope.services import Event
from flux.journal import records as r
from flux.journal.journal import unanswered
from flux.loop.names import PLAN
from flux.loop.plan import checklist
from flux.loop.user_notes import COMMAND_FILE
from flux.present import activities as a
from flux.present import summaries
from flux.present.subagents import SubAgent
from flux.present.terminal import escape_control, one_line
from flux.services.chat.view import Entry, Notice, PlanStep, Reply, Said, Step
from flux.values import Object, excerpt, to_text

_LONGEST_SAID = 2000
_LONGEST_OUTPUT = 100_000
_LONGEST_SUBJECT = 160
_LIVE_LINES = 4
_UNDO = "undo_run"
_BULKY = ("content", "old_string", "new_string", "edits", "stdin")


def notice(text: str, level: Literal["info", "warning", "error"] = "info") -> Notice:
    return Notice(escape_control(text), level)


def said(text: str) -> Said:
    return Said(_shortened(text, _LONGEST_SAID), len(text) if len(text) > _LONGEST_SAID else None)


class Transcript:
    def __init__(self) -> None:
        self._open: dict[str, Reply | Step] = {}
        self._activities = a.Activities()
        self._command_runs: set[int] = set()
        """The runs that are a `!command`, whose output is shown unfolded."""
        self.plan: tuple[PlanStep, ...] = ()

    def stored_entries(self, run: int, records: Sequence[r.Record]) -> Iterator[Entry]:
        """A recorded run, with the words that the person gave it and how it ended."""
        opened, waiting = records[0], unanswered(records)
        is_undo = isinstance(opened, r.Opened) and opened.mode == "undo"
        if isinstance(opened, r.Opened) and opened.file == COMMAND_FILE:
            self._command_runs.add(run)
            yield said(f"!{opened.inputs['command']}")
        for activity in map(self._activities.take, records):
            match activity:
                case a.Began(title=text, is_turn=True) | a.Answer(text=text):
                    yield said(text)
                case a.Request(record=r.Asked(request=r.Question({"question": question}))):
                    if activity.record not in waiting:
                        yield notice(to_text(question))
                case a.Ended(status="cancelled"):
                    yield from self.loose_ends()
                    yield notice("Cancelled.", "warning")
                case a.Ended(error=str(error)):
                    yield notice(error, "error")
                case a.Ended(result=str(report)) if is_undo:
                    yield notice(report)
                case a.AtStep():
                    yield from self._entries(run, activity)

    def entries(self, run: int, event: Event) -> Iterator[Entry]:
        if isinstance(event, r.Opened) and event.file == COMMAND_FILE:
            self._command_runs.add(run)
        if isinstance(activity := self._activities.take(event), a.AtStep):
            yield from self._entries(run, activity)

    def _entries(self, run: int, activity: a.AtStep) -> Iterator[Entry]:
        key, agent = f"{run}/{activity.step}", _role(activity.agent)
        earlier = self._open.get(key)
        match activity:
            case a.Text(speaker="agent" | "nested"):
                text = earlier.text if isinstance(earlier, Reply) else ""
                self._open[key] = Reply(key, text + _markdown(activity.text), False, agent)
                yield self._open[key]
            case a.Output() if isinstance(earlier, Step):
                yield replace(earlier, output=_live_lines(activity))
            case a.Retry():
                if self._open.pop(key, None):
                    yield Reply(key, "", True, agent)
                yield notice(activity.why, "warning")
            case a.ModelEnded(reply=reply):
                yield from (notice(f"warning: {text}", "warning") for text in activity.warnings)
                text = _markdown(reply.text) if reply and activity.speaker != "internal" else ""
                if self._open.pop(key, None) or text.strip():
                    yield Reply(key, text, True, agent)
            case a.Steered():
                yield said(activity.text)
            case a.ToolEnded(record=r.Finished(error=None, value=steps)) if activity.op == PLAN:
                self.plan = tuple(
                    PlanStep(escape_control(it["step"]), it["status"]) for it in steps
                )
                yield notice(f"Plan\n{checklist(steps)}" if steps else "The plan is cleared.")
            case a.IntentDeclared():
                summary = escape_control(one_line(activity.summary, _LONGEST_SUBJECT))
                granted = escape_control(", ".join(activity.capabilities))
                yield Step(key, "intent", summary, "done", granted, agent=agent)
            case a.ToolStarted() if not activity.step.startswith(_UNDO):
                self._open[key] = _step(key, activity)
                yield self._open[key]
            case a.ToolEnded() if earlier and run in self._command_runs:
                del self._open[key]
                step = _ended(_step(key, activity), activity)
                yield replace(step, output="")
                if step.output:
                    yield Notice(step.output)
            case a.ToolEnded() if earlier or (activity.use and not activity.is_answered_question):
                self._open.pop(key, None)
                yield _ended(_step(key, activity), activity)
            case a.Compacted():
                whose = f"{agent}'s" if agent else "the"
                yield notice(f"Compacted {whose} conversation; the journal keeps all of it.")

    def loose_ends(self) -> Iterator[Entry]:
        """Closes what a run has left open as it stopped."""
        for entry in self._open.values():
            if isinstance(entry, Reply):
                yield replace(entry, is_done=True)
            else:
                yield replace(entry, state="failed", result="not finished")
        self._open.clear()

    def agent_at(self, step: str) -> str | None:
        return _role(self._activities.agents.around(step))


def _role(agent: SubAgent | None) -> str | None:
    return escape_control(one_line(agent.role)) if agent else None


def _step(key: str, call: a.ToolCall) -> Step:
    op, subject = one_line(call.op, 80), one_line(_subject(call.input), _LONGEST_SUBJECT)
    agent = _role(call.agent)
    return Step(
        key, escape_control(op), escape_control(subject), "running", agent=agent, input=call.input
    )


def _ended(step: Step, call: a.ToolEnded) -> Step:
    finished = call.record
    result, output, has_failed = summaries.result(finished), "", finished.error is not None
    match finished.error, finished.value:
        case r.Failure(message=message), _:
            result, _, output = message.partition("\n")
        case _, {"exit_code": _, "stdout": str(out), "stderr": str(err)}:
            output, has_failed = out + err, summaries.has_failed(finished)
        case _ if call.diff:
            marks = [line[:1] for line in call.diff.split("\n")[2:]]
            result, output = f"+{marks.count('+')} -{marks.count('-')}", call.diff
        case _, value if value is not None and to_text(value) != result:
            output = finished.view or to_text(value)
    return replace(
        step,
        state="failed" if has_failed else "done",
        result=escape_control(one_line(result, 300)),
        output=_shortened(output.rstrip(), _LONGEST_OUTPUT),
    )


def _subject(input: Object) -> str:
    match input:
        case {"program": program, "args": list(args)}:
            return shlex.join(map(to_text, [program, *args]))
        case {"role": str(role), "task": str(task)}:
            return f"{role}: {task}"
    return " ".join(
        value if isinstance(value, str) else f"{name}={excerpt(value)}"
        for name, value in input.items()
        if name not in _BULKY
    )


def _live_lines(tail: a.Output) -> str:
    """Neither stream crowds out the other. Of a line that is redrawn, only its last state shows."""
    out, err = (
        [line.rstrip().rpartition("\r")[2] for line in text.split("\n") if line.strip()]
        for text in (tail.stdout, tail.stderr)
    )
    room = max(_LIVE_LINES // 2, _LIVE_LINES - len(out))
    return escape_control("\n".join((out + err[-room:])[-_LIVE_LINES:]))


def _markdown(text: str) -> str:
    """Without CR, so that the pieces of a reply add up to the whole however they are cut."""
    return escape_control(text.replace("\r", ""))


def _shortened(text: str, limit: int) -> str:
    if len(text) > limit:
        head, tail = text[: limit // 2], text[-limit // 2 :]
        text = f"{head}\n… {len(text) - limit:,} more characters …\n{tail}"
    return escape_control(text)
