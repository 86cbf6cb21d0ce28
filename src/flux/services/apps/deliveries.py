"""Deliveries: an event becomes recorded runs, all or none, and once however often it arrives.

A session's id is made of three parts: the delivery that came from outside, the `emit` that led on
from it, if any, and the trigger. So the store itself tells a repeat, and counts a cycle's runs.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from flux.exceptions import LimitReached, UserError
from flux.host.answers import Value
from flux.host.host import Host
from flux.host.kinds import AppMessage, AppRun, AppTurn
from flux.host.options import RunOptions
from flux.host.run import Run
from flux.journal.records import ENDED, Asked, Cause, Closed, Question
from flux.lang.check import load
from flux.lang.entries import entry_of
from flux.services.apps.config import AppConfig, Trigger
from flux.services.apps.unfinished import Unfinished, Waiting
from flux.values import Json, Object, digest, to_json

MOST_DEPTH = 32
MOST_RUNS = 1000

_ROOT, _BRANCH = 16, 10
_MESSAGE = load("flow message\n", "message.flux", {})


class Delivery(Struct, frozen=True):
    """One event. With `may_repeat` it is remembered even if it gets no session of its own."""

    cause: Cause
    fields: Object
    may_repeat: bool = True

    @property
    def text(self) -> str:
        """What an agent is told."""
        text = self.fields.get("text")
        if isinstance(text, str) and text.strip():
            return text
        return f"{self.cause.event}: {to_json(self.fields)}"


class Deliveries:
    def __init__(
        self, host: Host, options: RunOptions, config: AppConfig, waiting: Waiting
    ) -> None:
        self._host, self._options = host, options
        self._config, self._waiting = config, waiting

    def root_id(self, channel: str | None, id: str) -> str:
        root = digest([self._options.origin, self._host.workspace, channel, id])
        return root[:_ROOT] + "0" * _BRANCH

    def sequel(self, cause: Cause, event: str, step: Json) -> Cause:
        """The cause of what a run emits at that step."""
        id = cause.id[:_ROOT] + digest(step)[:_BRANCH]
        return replace(cause, id=id, event=event, is_message=False, depth=cause.depth + 1)

    def triggers(self, cause: Cause) -> list[Trigger]:
        """A channel's event goes by the channel's name, so that it cannot pass for another."""
        names = {cause.event}
        if cause.is_message:
            names = {str(cause.channel), f"{cause.channel}.{cause.event}", *names & {"user_input"}}
        return [trigger for trigger in self._config.triggers if trigger.on in names]

    def check_bounds(self, cause: Cause) -> None:
        more = len(self.triggers(cause))
        if more and cause.depth > MOST_DEPTH:
            raise LimitReached(f"'{cause.event}': events lead to events {MOST_DEPTH} deep at most")
        if more and len(self._host.store.runs(cause.id[:_ROOT])) + more > MOST_RUNS:
            raise LimitReached(f"'{cause.event}': one event leads to {MOST_RUNS:,} runs at most")

    def hold(self, delivery: Delivery) -> None:
        """Keep a message until its conversation is free."""
        self.note(delivery, Closed("awaiting"), delivery.cause.event)

    def held(self, message: Unfinished) -> Delivery:
        return Delivery(message.cause, self._host.store.opened(*message.key).inputs, False)

    def record(self, delivery: Delivery, held: Unfinished | None = None) -> list[Run]:
        """The run whose question it answers, or else one for each of its triggers."""
        cause = delivery.cause
        with self._atomically() as runs:
            if held:
                lease = self._host.store.claim(*held.key)
                try:
                    if lease.info.status in ENDED:  # Another process has seen to it.
                        return []
                    lease.append(Closed("done"), sync=True)
                finally:
                    lease.release()
            if cause.is_message and cause.conversation and (run := self._answer(delivery)):
                runs.append(run)
            else:
                for trigger in self.triggers(cause):
                    runs.append(self._begin(delivery, trigger))
            if delivery.may_repeat and runs and not self._host.store.runs(cause.id):
                sessions = [run.journal.session for run in runs]
                self.note(delivery, Closed("done", sessions), cause.event)
        return runs

    def turn(self, options: RunOptions, agent: str, text: str, cause: Cause, session: str) -> Run:
        config, program = self._config, self._config.program
        cause, personas = replace(cause, agent=agent), config.personas
        return self._host.start(
            AppTurn(name=program.file, cause=cause, personas=personas),
            program,
            config.loop(agent),
            {"input": text},
            replace(options, effort=personas[agent].effort),
            session,
            config.model_of(agent) or self._host.default_model,
        )

    def _begin(self, delivery: Delivery, trigger: Trigger) -> Run:
        config, cause, agent = self._config, delivery.cause, trigger.agent
        session = f"{cause.id}{trigger.number:02x}"
        if agent and trigger.is_turn:
            session = self._shared_session(cause, agent) or session
            return self.turn(self._options, agent, delivery.text, cause, session)
        program, cause = config.program, replace(cause, agent=agent)
        return self._host.start(
            AppRun(name=program.file, event=cause.event, cause=cause, personas=config.personas),
            program,
            trigger.flow,
            delivery.fields,
            self._options,
            session,
            config.model_of(agent),
        )

    def _shared_session(self, cause: Cause, agent: str) -> str | None:
        """The agent's in this conversation, if free. Only a message displaces a parked turn."""
        if cause.conversation is None:
            return None
        host, origin = self._host, self._options.origin
        session = digest([origin, host.workspace, cause.channel, cause.conversation, agent])
        session = session[: _ROOT + _BRANCH + 2]
        for info in host.store.runs(session):
            is_displaced = cause.is_message and not host.store.is_owned(session, info.run)
            if info.status not in ENDED and not is_displaced:
                return None
        return session

    def _answer(self, delivery: Delivery) -> Run | None:
        answer = Value(delivery.fields.get("text", delivery.fields), is_typed=True)
        for run, asked in self._waiting.questions(delivery.cause):
            if _fits(answer, asked):
                return self._host.resume(run.info, answer, options=self._options, step=asked.step)
        return None

    def note(self, delivery: Delivery, closed: Closed, event: str | None) -> None:
        """A run that only keeps the delivery. With an `event`, there can be just one."""
        cause, flow = delivery.cause, entry_of(_MESSAGE, None, ("flow",))
        kind, session = AppMessage(event=event, cause=cause), f"{cause.id}00"
        with self._atomically() as runs:
            runs.append(
                self._host.start(kind, _MESSAGE, flow, delivery.fields, self._options, session)
            )
            runs[0].journal.append(closed)
        runs[0].journal.release()

    @contextmanager
    def _atomically(self) -> Iterator[list[Run]]:
        """If the block fails, nothing is recorded, and the runs put in the list are let go."""
        runs: list[Run] = []
        try:
            with self._host.store.atomically():
                yield runs
        except BaseException:
            for run in runs:
                run.journal.release()
            raise


def _fits(answer: Value, asked: Asked) -> bool:
    assert isinstance(asked.request, Question)
    with suppress(UserError):
        answer.meeting(asked.request.schema)
        return True
    return False
