"""A2A's methods, over the journal and the driver. It keeps nothing, and can approve nothing.

A run records the id of each message that it takes, so one that is sent again changes nothing.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from msgspec.structs import replace

from flux.exceptions import UserError
from flux.host.driver import Driver
from flux.http import Principal
from flux.journal.records import ENDED, Closed, Decided, RequestKey
from flux.journal.store import Owned, RunInfo, next_run
from flux.media import NO_URLS, File, from_base64
from flux.services.a2a.listing import page_of
from flux.services.a2a.parts import check_output_modes, is_file, text_of
from flux.services.a2a.tasks import WAITS, TaskView, Update
from flux.services.idempotency import once, request_key
from flux.services.sessions import Busy, NotFound, RunHandle, Sessions, Start
from flux.values import hash_bytes


class Handler(RequestHandler):
    def __init__(self, driver: Driver, start: Start | None) -> None:
        self._driver, self._start, self._sessions = driver, start, Sessions(driver)

    @validate_request_params
    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        length = _history_length(params.configuration)
        task = await self._take(params, context.state["principal"])
        if not params.configuration.return_immediately:
            await self._driver.outcome(task.session, task.run)
        return task.snapshot(length)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        length = _history_length(params.configuration)
        task = await self._take(params, context.state["principal"])
        async for update in task.updates(length):
            yield update

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        info = self._find(context.state["principal"], params.id)
        return self._view(context.state["principal"], info).snapshot(_history_length(params))

    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        info = self._find(context.state["principal"], params.id)
        if info.status in ENDED:
            raise errors.TaskNotCancelableError("the task has ended")
        try:
            await self._driver.cancel(
                info.session, info.run, context.state["principal"].recorded_as
            )
        except Owned as error:
            raise errors.TaskNotCancelableError(str(error)) from None
        return self._view(context.state["principal"], info).snapshot()

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        info = self._find(context.state["principal"], params.id)
        if info.status in ENDED:
            raise errors.UnsupportedOperationError("the task has ended; get it instead")
        async for update in self._view(context.state["principal"], info).updates():
            yield update

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        principal, length = context.state["principal"], _history_length(params)
        page = page_of(self._runs_of(principal, params.context_id), params)
        return a2a.ListTasksResponse(
            tasks=[self._view(principal, info).snapshot(length) for info in page.runs],
            next_page_token=page.next_token,
            page_size=page.size,
            total_size=page.total,
        )

    async def on_get_extended_agent_card(
        self, params: object, context: ServerCallContext
    ) -> NoReturn:
        raise errors.UnsupportedOperationError("there is no extended card")

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _take(self, params: a2a.SendMessageRequest, principal: Principal) -> TaskView:
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        check_output_modes(params.configuration.accepted_output_modes)
        parts = params.message.parts
        files = [self._file_of(part) for part in parts if is_file(part)]
        text = "\n".join(text_of(part) for part in parts if not is_file(part))
        await self._sessions.prepare()
        try:
            start = self._start or await self._sessions.starter(principal, text, files)
            return await self._deliver(principal, params.message, text, start, files)
        except NotFound:
            raise errors.InvalidParamsError(
                "there is no such context; leave contextId out to begin one"
            ) from None
        except Busy:
            raise errors.UnsupportedOperationError(
                "a task of this context is still working; wait for it, or cancel it"
            ) from None
        except UserError as error:
            raise errors.InvalidParamsError(self._driver.host.secrets.redact(str(error))) from None

    async def _deliver(
        self, principal: Principal, message: a2a.Message, text: str, start: Start, files: list[File]
    ) -> TaskView:
        task = self._find(principal, message.task_id) if message.task_id else None
        if task and message.context_id not in ("", task.session):
            raise errors.InvalidParamsError("that task belongs to another context")
        key = self._sessions.key_of(principal, message.message_id)
        # A new context is named for its first message, so that a repeat of that one finds it.
        session = task.session if task else message.context_id or key
        body = [text, [hash_bytes(file.data) for file in files]]
        request = request_key(self._sessions, principal, key, ["a2a", session], body)

        async def send(request: RequestKey | None) -> RunHandle:
            is_new = not (message.context_id or self._sessions.recent(session))
            runs = [] if is_new else self._sessions.owned(principal, session)
            if runs and (run := self._taken_unindexed(session, key)):
                return session, run, 0
            if task and task.status in ENDED:
                raise errors.UnsupportedOperationError("the task has ended; send to its context")
            if task and (task.status != "awaiting" or task != runs[-1]):
                why = WAITS.get(task.status, "the task asks nothing")
                raise errors.UnsupportedOperationError(why)
            return await self._sessions.send_prepared(
                principal,
                None if is_new else session,
                text,
                lambda *_: start(principal, text, session, request),
                files,
                request,
            )

        _, run, _ = await once(self._sessions, request, send)
        return TaskView(self._sessions, principal, session, run)

    def _taken_unindexed(self, session: str, key: str) -> int | None:
        """The run that took the message under 0.1.0, which marked it with a `Decided` record."""
        store = self._sessions.store
        if store.opened(session, 1).strict_fields:
            return None
        for info in self._sessions.runs(session):
            records = store.records(session, info.run)
            if any(isinstance(it, Decided) and it.step == f":message:{key}" for it in records):
                return info.run
        return None

    def _file_of(self, part: a2a.Part) -> File:
        if self._start:
            raise errors.ContentTypeNotSupportedError("this agent takes only text and data parts")
        try:
            if part.HasField("url"):
                if not part.url.startswith("data:"):
                    raise UserError(NO_URLS)
                return from_base64(part.url, part.media_type, part.filename)
            return File(part.raw, part.media_type, part.filename)
        except UserError as error:
            problem = self._driver.host.secrets.redact(str(error))
            raise errors.ContentTypeNotSupportedError(problem) from None

    def _find(self, principal: Principal, task: str) -> RunInfo:
        session, _, number = task.rpartition(".")
        with suppress(NotFound):
            recent = self._sessions.owned(principal, session)
            run = int(number) if re.fullmatch("[1-9][0-9]{0,8}", number) else 0
            if 0 < run <= recent[-1].run:
                info = next((it for it in recent if it.run == run), None)
                if (info := info or self._ended(session, run)).mode == "turn":
                    return info
        raise errors.TaskNotFoundError

    def _ended(self, session: str, run: int) -> RunInfo:
        state = self._sessions.state(session, run)
        assert isinstance(state.last, Closed)
        return replace(next_run(session, [], state.opened), run=run).after(state.last)

    def _runs_of(self, principal: Principal, session: str) -> list[RunInfo]:
        """The runs of the principal's sessions, or of that one if it is named and theirs."""
        store = self._sessions.store
        runs = self._sessions.runs(session) if session else store.runs_of(principal.name)
        sessions = {info.session for info in runs if info.mode == "turn"}
        owned = {each for each in sessions if self._sessions.owner(each) == principal.name}
        return [info for info in runs if info.session in owned]

    def _view(self, principal: Principal, info: RunInfo) -> TaskView:
        return TaskView(self._sessions, principal, info.session, info.run)


def _history_length(
    params: a2a.SendMessageConfiguration | a2a.GetTaskRequest | a2a.ListTasksRequest,
) -> int | None:
    if params.history_length < 0:
        raise errors.InvalidParamsError("historyLength cannot be negative")
    return params.history_length if params.HasField("history_length") else None
