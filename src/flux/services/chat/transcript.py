"""Turns events into entries. A session that is resumed reads as it did when it was live."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from flux.envelope.services import Event, OutputTail, Retrying, TextDelta
from flux.journal import records as r
from flux.journal.journal import is_under, unanswered
from flux.present import summaries
from flux.present.terminal import escape_control, one_line
from flux.services.chat.view import Entry, Notice, Reply, Said, Step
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
        self._roles: dict[str, str] = {}
        self._diffs: dict[r.ToolUse, str] = {}
        self._warnings = summaries.Warnings()

    def retold(self, run: int, records: Sequence[r.Record]) -> Iterator[Entry]:
        """A recorded run, with the words that the person gave it and how it ended."""
        opened, waiting = records[0], unanswered(records)
        is_undo = isinstance(opened, r.Opened) and opened.mode == "undo"
        for record in records:
            match record:
                case r.Opened(mode="turn"):
                    yield said(record.title)
                case r.Asked(request=r.Question({"question": question})) if record not in waiting:
                    yield notice(to_text(question))
                case r.Answered():
                    yield said(to_text(record.value))
                case r.Closed(status="cancelled"):
                    yield from self.loose_ends()
                    yield notice("Cancelled.", "warning")
                case r.Closed(error=str(error)):
                    yield notice(error, "error")
                case r.Closed(result=str(report)) if is_undo:
                    yield notice(report)
            yield from self.entries(run, record)

    def entries(self, run: int, event: Event) -> Iterator[Entry]:
        if isinstance(event, r.Opened):
            self._roles.clear()
            self._diffs.clear()
        if isinstance(event, r.Opened | r.Resumed | r.Closed):
            return
        key, agent = f"{run}/{event.step}", self.agent_at(event.step)
        earlier = self._open.get(key)
        match event:
            # Other calls, such as those for a summary, say nothing to the person.
            case TextDelta() if event.step.endswith("/model"):
                text = earlier.text if isinstance(earlier, Reply) else ""
                self._open[key] = Reply(key, text + _markdown(event.text), False, agent)
                yield self._open[key]
            case OutputTail() if isinstance(earlier, Step):
                yield replace(earlier, output=_live_lines(event))
            case Retrying():
                if self._open.pop(key, None):
                    yield Reply(key, "", True, agent)
                yield notice(event.why, "warning")
            case r.Finished(op=r.MODEL_CALL):
                yield from (notice(text, "warning") for text in self._warnings.new_in(event))
                is_spoken = not event.error and "thread" in (event.input or {})
                text = _markdown(event.value["text"]) if is_spoken else ""
                if self._open.pop(key, None) or text.strip():
                    yield Reply(key, text, True, agent)
            case r.Finished(op="declare_intent", error=None):
                summary = escape_control(one_line(event.value["summary"], _LONGEST_SUBJECT))
                granted = escape_control(", ".join(event.value["capabilities"]))
                yield Step(key, "intent", summary, "done", granted, agent=agent)
            case r.Started() if not event.step.startswith(_UNDO):
                if event.op == "task":
                    self._roles[event.step] = escape_control(one_line(to_text(event.input["role"])))
                self._open[key] = _step(key, event.op, event.input, agent)
                yield self._open[key]
            case r.Finished() if earlier or (event.use and (event.error or event.op != "ask_user")):
                step = self._open.pop(key, None) or _step(key, event.op, event.input or {}, agent)
                assert isinstance(step, Step)
                yield self._ended(step, event)
            case r.Frozen():
                self._diffs |= {a.use: a.diff for a in event.actions if a.use and a.diff}
            case r.Told(replaces=True):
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
        tasks = [task for task in self._roles if task != step and is_under(step, task)]
        return self._roles[max(tasks, key=len)] if tasks else None

    def _ended(self, step: Step, finished: r.Finished) -> Step:
        result, output, has_failed = summaries.result(finished), "", finished.error is not None
        match finished.error, finished.value:
            case r.Failure(message=message), _:
                result, _, output = message.partition("\n")
            case _, {"exit_code": code, "stdout": str(out), "stderr": str(err)}:
                output, has_failed = out + err, bool(code)
            case _ if finished.use in self._diffs:
                output = self._diffs[finished.use]
                marks = [line[:1] for line in output.split("\n")[2:]]
                result = f"+{marks.count('+')} -{marks.count('-')}"
            case _, value if value is not None and to_text(value) != result:
                output = finished.view or to_text(value)
        return replace(
            step,
            state="failed" if has_failed else "done",
            result=escape_control(one_line(result, 300)),
            output=_shortened(output.rstrip(), _LONGEST_OUTPUT),
        )


def _step(key: str, op: str, input: Object, agent: str | None) -> Step:
    subject = one_line(_subject(input), _LONGEST_SUBJECT)
    return Step(
        key, escape_control(one_line(op, 80)), escape_control(subject), "running", agent=agent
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


def _live_lines(tail: OutputTail) -> str:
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
