"""A run's progress on the terminal: all of a turn, and of a flow only its effects and notes."""

import sys
from contextlib import suppress

from flux.envelope.services import Event
from flux.journal.journal import Journal
from flux.loop.names import TASK
from flux.present import activities as a
from flux.present import summaries
from flux.present.terminal import err, one_line, out_json, write
from flux.values import Object


def _print_line(line: Object) -> None:
    """A reader that has gone is no reason to stop a run between two of its records."""
    with suppress(OSError):
        out_json(line)


class Progress:
    def __init__(self, *, show_loop: bool, streams: bool, as_jsonl: bool = False) -> None:
        self._show_loop, self._as_jsonl = show_loop, as_jsonl
        # Whether a reply is the answer is known only at its end, so a pipe gets none early.
        self._streams = streams and sys.stdout.isatty()
        self._mid_line = False
        self._activities = a.Activities()
        self._tag = ""
        self.streamed: str | None = None
        """The last reply that was shown as it came, which need not be printed again."""

    def follow(self, journal: Journal) -> None:
        self._streams &= (
            journal.opened.mode == "turn" and "output_schema" not in journal.opened.inputs
        )
        self._activities = a.Activities(journal.records)
        if self._as_jsonl:
            _print_line({"type": "start", "session": journal.session, "run": journal.run})

    def show(self, event: Event) -> None:
        activity = self._activities.take(event)
        if self._as_jsonl:
            from flux.present.jsonl import activity_line

            if line := activity_line(activity):
                _print_line(line)
            return
        if isinstance(activity, a.AtStep):
            self._tag = self._activities.agents.tag(activity.step)
        match activity:
            case a.ToolStarted() if activity.op == TASK:
                self._line(f"  … {summaries.call(activity.op, activity.input)}", "cyan")
            case a.Text(text=text, agent=None) if self._streams:
                write(sys.stdout, text, end="")
                self._mid_line = not text.endswith("\n")
            case a.Retry():
                self._line(activity.why, "yellow")
            case a.ModelEnded():
                self._model_call(activity)
            case a.IntentDeclared():
                self._line(f"intent: {activity.summary}", "cyan")
                self._line(f"capabilities: {', '.join(activity.capabilities) or 'none'}", "cyan")
            case a.ToolEnded():
                self._operation(activity)
            case a.Compacted():
                self._line("compacted: a summary now stands for the earlier messages", "yellow")
            case a.Reviewed():
                self._line(summaries.receipt(activity.receipt), "dim")

    def end_line(self) -> None:
        if self._mid_line:
            write(sys.stdout, "")
            self._mid_line = False

    def _model_call(self, call: a.ModelEnded) -> None:
        self.end_line()
        if self._show_loop:
            self._line(f"model.call {summaries.model_call(call.record)}", "dim")
        for warning in call.warnings:
            self._line(f"warning: {warning}", "yellow")
        if (reply := call.reply) is None:
            return
        if self._streams and not call.agent:
            self.streamed = reply.text
        # The last reply is the result, which is printed as that.
        elif (text := reply.text.strip()) and (reply.calls or reply.finish_reason == "length"):
            if call.agent:
                self._line(f"  {one_line(text, 200)}", "dim")
            else:
                err(text)

    def _operation(self, call: a.ToolEnded) -> None:
        record = call.record
        if (call.was_started or call.use or record.note) and not call.is_answered_question:
            mark, colour = ("✗", "red") if summaries.has_failed(record) else ("✓", None)
            called = summaries.call(call.op, call.input)
            self._line(f"  {mark} {called} → {summaries.result(record)}", colour)
            for line in summaries.last_output(record):
                self._line(f"      {line}", "dim")

    def _line(self, text: str, colour: str | None) -> None:
        self.end_line()
        err(one_line(f"  {self._tag}{text.removeprefix('  ')}" if self._tag else text), colour)
