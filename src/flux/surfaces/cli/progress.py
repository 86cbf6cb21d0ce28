"""Shows a run as it goes: all of a turn, and of a flow only its effects and its notes."""

import sys

from flux.envelope.services import Event, Retrying, TextDelta
from flux.journal.journal import Journal
from flux.journal.records import MODEL_CALL, Finished, Receipt, Started, Told
from flux.loop.names import TASK
from flux.present import summaries
from flux.present.terminal import err, one_line, write


class Progress:
    """`streamed` is the last reply that was shown as it came, which need not be printed again."""

    def __init__(self, *, show_loop: bool, streams: bool) -> None:
        self._show_loop = show_loop
        # Whether a reply is the answer is known only at its end, so a pipe gets none early.
        self._streams = streams and sys.stdout.isatty()
        self._journal: Journal | None = None
        self._mid_line = False
        self._agents = summaries.SubAgents()
        self._warnings = summaries.Warnings()
        self._speaker = ""
        self.streamed: str | None = None

    def follow(self, journal: Journal) -> None:
        self._journal = journal
        self._streams &= journal.opened.mode == "turn"
        for record in journal.records:
            self._agents.note(record)

    def show(self, event: Event) -> None:
        self._agents.note(event)
        self._speaker = self._agents.tag(getattr(event, "step", ""))
        match event:
            case Started() if event.op == TASK:
                self._line(f"  … {summaries.call(event.op, event.input)}", "cyan")
            case TextDelta() if self._streams and not self._speaker:
                write(sys.stdout, event.text, end="")
                self._mid_line = not event.text.endswith("\n")
            case Retrying():
                self._line(event.why, "yellow")
            case Finished() if event.op == MODEL_CALL:
                self._model_call(event)
            case Finished(op="declare_intent", error=None):
                self._line(f"intent: {event.value['summary']}", "cyan")
                self._line(
                    f"capabilities: {', '.join(event.value['capabilities']) or 'none'}", "cyan"
                )
            case Finished():
                self._operation(event)
            case Told(replaces=True):
                self._line("compacted: a summary now stands for the earlier messages", "yellow")
            case Receipt(how="yes" | "person"):
                self._line(summaries.receipt(event), "dim")

    def end_line(self) -> None:
        if self._mid_line:
            write(sys.stdout, "")
            self._mid_line = False

    def _model_call(self, event: Finished) -> None:
        self.end_line()
        if self._show_loop:
            self._line(f"model.call {summaries.model_call(event)}", "dim")
        if event.error:
            return
        for warning in self._warnings.new_in(event):
            self._line(warning, "yellow")
        text = event.value["text"]
        is_the_result = not (event.value["calls"] or event.value["finish_reason"] == "length")
        if self._speaker:
            if text.strip() and not is_the_result:
                self._line(f"  {one_line(text.strip(), 200)}", "dim")
        elif self._streams:
            self.streamed = text
        elif text.strip() and not is_the_result:
            err(text.strip())

    def _operation(self, event: Finished) -> None:
        assert self._journal is not None
        started = self._journal.find(Started, event.step)
        if (started or event.use or event.note) and (event.op != "ask_user" or event.error):
            called = summaries.call(event.op, started.input if started else event.input or {})
            mark, colour = ("✗", "red") if event.error else ("✓", None)
            self._line(f"  {mark} {called} → {summaries.result(event)}", colour)
            for line in summaries.last_output(event):
                self._line(f"      {line}", "dim")

    def _line(self, text: str, colour: str | None) -> None:
        self.end_line()
        err(
            one_line(f"  {self._speaker}{text.removeprefix('  ')}" if self._speaker else text),
            colour,
        )
