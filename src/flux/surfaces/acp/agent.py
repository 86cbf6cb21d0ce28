"""The protocol's methods. None uses the editor's files or terminals: only a run has effects."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias, cast

import acp
from acp import RequestError, schema
from acp.connection import StreamDirection, StreamEvent
from msgspec.structs import replace

from flux import __version__
from flux.envelope.modes import checked_mode
from flux.exceptions import FluxError, UserError
from flux.host.host import Host, new_session
from flux.journal.store import Store
from flux.journal.views.queries import current
from flux.present.sessions import session_rows
from flux.present.terminal import one_line
from flux.services.chat.chat import Chat, Options
from flux.services.chat.transcript import notice
from flux.settings.config_file import Plugin
from flux.surfaces.acp.mcp_servers import plugins_of
from flux.surfaces.acp.session import Session

MakeHost: TypeAlias = Callable[[Path, list[Path], Mapping[str, Plugin]], Host]
"""Gives a host for a workspace, with these folders and plugins besides the usual ones."""

_INVALID_PARAMS, _INTERNAL_ERROR = -32602, -32603


async def serve(make_host: MakeHost, store: Store, options: Options) -> None:
    """Serve on standard input and output, until the input ends or a signal comes."""
    agent = EditorAgent(make_host, store, options)
    serving = asyncio.create_task(acp.run_agent(cast(acp.Agent, agent), observers=[agent.observe]))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    try:
        await serving
    finally:
        await agent.close()


class EditorAgent:
    def __init__(self, make_host: MakeHost, store: Store, options: Options) -> None:
        self._make_host, self._store, self._options = make_host, store, options
        self._sessions: dict[str, Session] = {}

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    def observe(self, event: StreamEvent) -> None:
        """A new session's updates wait until the editor has been told its id."""
        match event.direction, event.message:
            case StreamDirection.OUTGOING, {"result": {"sessionId": id}} if id in self._sessions:
                self._sessions[id].view.start_sending()

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        capabilities = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True),
            session_capabilities=schema.SessionCapabilities(
                additional_directories=schema.SessionAdditionalDirectoriesCapabilities(),
                list=schema.SessionListCapabilities(),
                close=schema.SessionCloseCapabilities(),
            ),
        )
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=capabilities,
            agent_info=schema.Implementation(name="flux", title="Flux", version=__version__),
            auth_methods=[],
        )

    async def new_session(
        self,
        cwd: str,
        mcp_servers: Sequence[object] | None = None,
        additional_directories: Sequence[str] | None = None,
        **_: Any,
    ) -> schema.NewSessionResponse:
        id = new_session()
        with _as_request_error():
            session = await self._open(
                id, _folder(cwd), additional_directories, mcp_servers, self._options
            )
        return schema.NewSessionResponse(session_id=id, modes=session.modes)

    async def load_session(
        self,
        cwd: str,
        session_id: str,
        mcp_servers: Sequence[object] | None = None,
        additional_directories: Sequence[str] | None = None,
        **_: Any,
    ) -> schema.LoadSessionResponse:
        with _as_request_error():
            workspace = _folder(cwd)
            runs = self._store.runs(session_id) if session_id else []
            if not (runs := [info for info in runs if info.session == session_id]):
                raise RequestError.session_not_found(session_id)
            if (recorded := current(runs).workspace) != str(workspace):
                raise UserError(f"that session works in {recorded}; open it there")
            if session_id in self._sessions:
                await self.close_session(session_id)
            options = replace(self._options, session=session_id, finishes_turn=False)
            session = await self._open(
                session_id, workspace, additional_directories, mcp_servers, options
            )
            await session.view.flush()
            if session.chat.session != session_id:
                await self.close_session(session_id)
                raise UserError("that session cannot go on here")
        return schema.LoadSessionResponse(modes=session.modes)

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        with _as_request_error():
            rows = session_rows(self._store, os.path.realpath(cwd) if cwd else None)
        sessions = [
            schema.SessionInfo(
                session_id=row["session"],
                cwd=row["workspace"],
                title=one_line(row["title"], 100),
                updated_at=datetime.fromtimestamp(row["updated"] / 1000, UTC).isoformat(),
            )
            for row in rows
        ]
        return schema.ListSessionsResponse(sessions=sessions)

    async def prompt(
        self, session_id: str, prompt: Sequence[object], **_: Any
    ) -> schema.PromptResponse:
        with _as_request_error():
            return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        session = self._session(session_id)
        with _as_request_error():
            await session.chat.modes.choose(checked_mode(mode_id))
        session.view.show_error()
        await session.view.flush()

    async def close_session(self, session_id: str, **_: Any) -> None:
        session = self._session(session_id)
        del self._sessions[session_id]
        await session.close()

    async def close(self) -> None:
        await asyncio.gather(*map(self.close_session, self._sessions))

    async def _open(
        self,
        id: str,
        workspace: Path,
        added: Sequence[str] | None,
        servers: Sequence[object] | None,
        options: Options,
    ) -> Session:
        plugins, left_out = plugins_of(servers or ())
        chat = Chat(self._make_host(workspace, [*map(_folder, added or ())], plugins), options)
        self._sessions[id] = session = Session(self._client, id, chat)
        try:
            await session.open()
        except BaseException:
            await self.close_session(id)
            raise
        for warning in left_out:
            session.view.show(notice(chat.host.secrets.redact(warning), "warning"))
        return session

    def _session(self, id: str) -> Session:
        if id not in self._sessions:
            raise RequestError.session_not_found(id)
        return self._sessions[id]


def _folder(path: str) -> Path:
    if not (os.path.isabs(path) and os.path.isdir(path)):
        raise UserError(f"'{path}' is not the absolute path of a folder")
    return Path(os.path.realpath(path))


@contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except FluxError as error:
        code = _INVALID_PARAMS if isinstance(error, UserError) else _INTERNAL_ERROR
        raise RequestError(code, str(error)) from None
