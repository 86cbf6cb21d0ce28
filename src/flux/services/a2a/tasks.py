"""A run, seen as an A2A task. All of a task is read off the journal, so it outlives a restart."""

from collections.abc import AsyncIterator, Sequence
from typing import TypeAlias

from a2a.types import a2a_pb2 as a2a

from flux.http import Principal
from flux.journal.journal import unanswered
from flux.journal.records import Asked, Closed, Opened, Question, Record, Resumed
from flux.present import activities as a
from flux.present.requests import question_parts
from flux.services.sessions import Sessions
from flux.values import to_text

Update: TypeAlias = a2a.Task | a2a.TaskArtifactUpdateEvent | a2a.TaskStatusUpdateEvent

_STATES = {
    "done": a2a.TASK_STATE_COMPLETED,
    "failed": a2a.TASK_STATE_FAILED,
    "interrupted": a2a.TASK_STATE_FAILED,
    "denied": a2a.TASK_STATE_REJECTED,
    "cancelled": a2a.TASK_STATE_CANCELED,
    "awaiting": a2a.TASK_STATE_INPUT_REQUIRED,
    "awaiting_approval": a2a.TASK_STATE_AUTH_REQUIRED,
    "in_doubt": a2a.TASK_STATE_AUTH_REQUIRED,
}
WAITS = {
    "awaiting_approval": "It waits for an operator's approval, which no A2A message can give.",
    "in_doubt": "An effect is in doubt. An operator must settle it, which no A2A message can do.",
}


def state_of(status: str) -> a2a.TaskState:
    """The state of a task whose run has this status."""
    return a2a.TASK_STATE_WORKING if status == "running" else _STATES[status]


class TaskView:
    """One run as an A2A task, whose context is the run's session."""

    def __init__(self, sessions: Sessions, principal: Principal, session: str, run: int) -> None:
        self._sessions, self._principal = sessions, principal
        self._driver, self.session, self.run = sessions.driver, session, run
        self.id = f"{session}.{run}"

    def snapshot(self, history_length: int | None = None) -> a2a.Task:
        records = self._driver.host.store.records(self.session, self.run)
        history, last = self._history(records), records[-1]
        if history_length is not None:
            history = history[max(0, len(history) - history_length) :]
        is_done = isinstance(last, Closed) and last.status == "done"
        opened = records[0]
        assert isinstance(opened, Opened)
        withdrawn = [
            {"kind": it["kind"], "task": f"{self.session}.{it['run']}"} for it in opened.withdrew
        ]
        return a2a.Task(
            id=self.id,
            context_id=self.session,
            status=self._status(records),
            artifacts=[_artifact(_answer(last))] if is_done else [],
            history=history,
            metadata={"withdrawn": withdrawn} if withdrawn else None,
        )

    async def updates(self, history_length: int | None = None) -> AsyncIterator[Update]:
        """The task, its text as it comes, and its status once it has ended or parked.

        Only its end tells whether a reply is the answer, so each takes the place of the one before.
        """
        events = self._driver.follow(self.session, self.run)
        yield self.snapshot(history_length)
        activities, step, sent = a.Activities(), "", ""
        async for event in events:
            match activity := activities.take(event):
                case a.Retry() if activity.step == step:
                    step = ""
                case a.Text(speaker="agent", text=text):
                    is_more = activity.step == step
                    step, sent = activity.step, (sent if is_more else "") + text
                    yield self._chunk(text, append=is_more)
        records = self._driver.host.store.records(self.session, self.run)
        answer = _answer(records[-1])
        if answer or sent:
            is_sent = answer == sent
            yield self._chunk("" if is_sent else answer, append=is_sent, last=True)
        yield a2a.TaskStatusUpdateEvent(
            task_id=self.id, context_id=self.session, status=self._status(records)
        )

    def _status(self, records: Sequence[Record]) -> a2a.TaskStatus:
        last, state = records[-1], a2a.TASK_STATE_WORKING
        if isinstance(last, Closed):
            questions = "\n\n".join(filter(None, map(_question, unanswered(records))))
            error = self._sessions.error_for(self._principal, last.status, last.error)
            state, words = _STATES[last.status], error or WAITS.get(last.status, questions)
        elif self._driver.is_under_way(self.session, self.run):
            words = ""
        else:
            words = "It was interrupted, and goes on when it is resumed."
        message = self._message(len(records), a2a.ROLE_AGENT, words) if words else None
        status = a2a.TaskStatus(state=state, message=message)
        changes = (
            each for each in reversed(records) if isinstance(each, Opened | Resumed | Closed)
        )
        status.timestamp.FromMilliseconds(next(changes).at)
        return status

    def _history(self, records: Sequence[Record]) -> list[a2a.Message]:
        """What the user said, and the questions that it answered."""
        questions: dict[str, tuple[int, str]] = {}
        history = []
        for index, activity in enumerate(map(a.Activities().take, records)):
            match activity:
                case a.Began():
                    history.append(self._message(index, a2a.ROLE_USER, activity.title))
                case a.Request(record=Asked(request=Question())):
                    questions[activity.step] = index, _question(activity.record)
                case a.Answer() if activity.step in questions:
                    asked_at, question = questions[activity.step]
                    history.append(self._message(asked_at, a2a.ROLE_AGENT, question))
                    history.append(self._message(index, a2a.ROLE_USER, activity.text))
        return history

    def _message(self, index: int, role: a2a.Role, text: str) -> a2a.Message:
        return a2a.Message(
            message_id=f"{self.id}.{index}",
            task_id=self.id,
            context_id=self.session,
            role=role,
            parts=[a2a.Part(text=text)],
        )

    def _chunk(self, text: str, *, append: bool, last: bool = False) -> Update:
        return a2a.TaskArtifactUpdateEvent(
            task_id=self.id,
            context_id=self.session,
            artifact=_artifact(text),
            append=append,
            last_chunk=last,
        )


def _artifact(text: str) -> a2a.Artifact:
    return a2a.Artifact(artifact_id="answer", parts=[a2a.Part(text=text)])


def _answer(last: Record) -> str:
    return to_text(last.result) if isinstance(last, Closed) and last.result is not None else ""


def _question(asked: Asked) -> str:
    if not isinstance(asked.request, Question):
        return ""
    text, options = question_parts(asked.request)
    return "\n- ".join([text, *options])
