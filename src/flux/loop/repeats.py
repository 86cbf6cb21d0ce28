"""The repeat check, for a model that makes the same call again and again with the same result.

The model is told at the third time, and stopped after the sixth. A call that it has not made before
is progress, and the count starts again; but a new read does not excuse a repeated effect.
"""

from collections import defaultdict
from typing import NamedTuple, NoReturn

from msgspec.json import encode

from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import LimitReached
from flux.journal.journal import Journal
from flux.journal.records import MODEL_CALL, Decided, Finished, Replied, Started
from flux.loop.history import History, result_text
from flux.loop.intent import OWN_TOOLS
from flux.media import files_in
from flux.ops.ai.model_call import client_at
from flux.regexes import lazy_regex
from flux.values import Object, excerpt

WARN_AT, STOP_AT = 3, 6
_SLEEP = lazy_regex(r"\bsleep[ (]+[\d.$]")
"""Anywhere in a command, so that it is found in a shell's or an interpreter's text too."""


class Repeating(LimitReached):
    """A model was stopped for repeating a call."""


def check_repeats(run: RunServices, site: CallSite, thread: str) -> None:
    """Before a round's model call: warn of a repeat in the last reply, or raise `Repeating`."""
    journal = run.journal
    if journal.view(History).current().most_equal_results < WARN_AT:
        return  # The usual case, and far cheaper.
    step = site.step_of("repeat")
    if stopped := journal.find(Decided, step):
        _stop(site, stopped.value)
    is_recorded = journal.find(Finished, site.step_of("model")) or journal.find(Replied, step)
    if is_recorded or site.cancellation or journal.replaying:
        return
    repeat = journal.view(_Results).most_repeated(site, thread)
    if repeat is None or repeat.times < WARN_AT:
        return
    finished = repeat.finished
    if repeat.times >= STOP_AT:
        message = (
            f"stopped, as the model called {finished.op}({excerpt(repeat.input)}) {repeat.times}"
            " times with the same result; tell it what to do instead, or try another model"
        )
        journal.append(Decided(step, message))
        _stop(site, message)
    warning = (
        f"[You have now made this same call {repeat.times} times, with the same result. Do"
        f" something else, or give your answer. You will be stopped at {STOP_AT}.]"
    )
    assert finished.use
    journal.append(Replied(step, finished.use, f"{result_text(finished)}\n{warning}"))


def _stop(site: CallSite, message: str) -> NoReturn:
    if client := client_at(site):
        client.on_repeating(message)
    raise Repeating(message)


class _Repeat(NamedTuple):
    times: int
    finished: Finished
    input: Object


class _Key(NamedTuple):
    """A call with its result. Both are hashes."""

    call: int
    result: int
    is_read: bool
    changes_files: bool


class _Counts:
    """How often each call of one conversation has had each result."""

    def __init__(self) -> None:
        self._calls: set[int] = set()
        self._times: dict[_Key, int] = {}
        self._repeated: set[_Key] = set()
        """Those whose count is above one."""

    def add_reply(self, site: CallSite, results: list[tuple[Finished, Object]]) -> _Repeat | None:
        """Count one reply's calls, each once, and give the most repeated, if any is."""
        counted: dict[_Key, tuple[Finished, Object]] = {}
        for finished, input in results:
            operation = site.operations.get(finished.op) or OWN_TOOLS.get(finished.op)
            if operation and not finished.error:
                if operation.polls:
                    continue
                if _sleeps(operation, input):
                    # What follows a wait may be polling by other means, such as `curl`.
                    self._times = {k: n for k, n in self._times.items() if k.changes_files}
                    self._repeated.intersection_update(self._times)
                    continue
            key = _Key(
                hash((finished.op, encode(input, order="sorted"))),
                hash((result_text(finished), *(files_in(finished.parts) or ()))),
                is_read=bool(operation and operation.is_read),
                changes_files=bool(operation and operation.files),
            )
            if key.call not in self._calls:
                self._calls.add(key.call)
                self._start_again(reads_only=key.is_read)
            counted[key] = finished, input
        most = None
        for key, result in counted.items():
            times = self._times[key] = self._times.get(key, 0) + 1
            if times > 1:
                self._repeated.add(key)
                most = most if most and most.times >= times else _Repeat(times, *result)
        return most

    def _start_again(self, *, reads_only: bool) -> None:
        for key in [key for key in self._repeated if key.is_read or not reads_only]:
            self._times[key] = 1
            self._repeated.remove(key)


def _sleeps(operation: Operation, input: Object) -> bool:
    subjects = operation.subjects(input) if operation.subjects else ()
    return any(each.kind == "process" and _SLEEP.search(each.name) for each in subjects)


class _Results:
    """The results of a run's tool calls, by conversation. It reads each record once."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._read = journal, 0
        self._threads: dict[str, str] = {}
        """The conversation of each reply, by the reply's step."""
        self._uncounted: defaultdict[str, dict[str, list[Finished]]] = defaultdict(dict)
        """By conversation, and then by reply."""
        self._counts: defaultdict[str, _Counts] = defaultdict(_Counts)

    def most_repeated(self, site: CallSite, thread: str) -> _Repeat | None:
        """Of the calls in the conversation's latest reply, if that is new since the last look."""
        self._read_on()
        latest = None
        for results in self._uncounted.pop(thread, {}).values():
            inputs = [(finished, self._input(finished)) for finished in results]
            latest = self._counts[thread].add_reply(site, inputs)
        return latest

    def _read_on(self) -> None:
        for record in self._journal.records[self._read :]:
            match record:
                case Finished(input={"thread": thread}) if record.op == MODEL_CALL:
                    self._threads[record.step] = thread
                case Finished(use=use) if use and use.reply in self._threads:
                    replies = self._uncounted[self._threads[use.reply]]
                    replies.setdefault(use.reply, []).append(record)
        self._read = len(self._journal.records)

    def _input(self, finished: Finished) -> Object:
        started = self._journal.find(Started, finished.step)
        return started.input if started else finished.input or {}
