"""The two ways to an MCP server: a process that cannot outlive Flux, and the guarded network.

Neither holds more than `LARGEST` bytes of a message. What a server says besides its messages goes
into `Remarks`, and never to the terminal.
"""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from io import FileIO
from typing import Any, TypeAlias, cast

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from flux import __version__
from flux.exceptions import RunError
from flux.integrations.mcp.confinement import ServerSandbox
from flux.net.proxies import configured_network
from flux.net.transport import HttpResponse
from flux.net.urls import parse_url
from flux.settings.config_file import Plugin
from flux.system.commands import Command
from flux.system.environment import environment, find_program, own_path, validate_command
from flux.system.process_tree import Launch, descriptors_in, watchdog
from flux.system.processes import supervised

LARGEST = 16 * 1024 * 1024
_TOO_LARGE = "it sent a message of more than 16 MiB"
_KEPT_BYTES = 16 * 1024
_GRACE_SECONDS = 1
_FLUSH_SECONDS = 2
_USER_AGENT = {"user-agent": f"flux/{__version__}"}

Streams: TypeAlias = tuple[Any, Any]
"""Messages in and messages out. The library keeps their types private."""
_Process: TypeAlias = asyncio.subprocess.Process


class Remarks:
    """The end of what may explain a failure: stderr, stray output, an HTTP status."""

    def __init__(self) -> None:
        self.tail = b""

    @property
    def is_cut(self) -> bool:
        return len(self.tail) == _KEPT_BYTES

    def add(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-_KEPT_BYTES:]


@asynccontextmanager
async def over_stdio(
    plugin: Plugin,
    folder: str,
    workspace: str,
    environ: Mapping[str, str],
    sandbox: ServerSandbox | None,
    remarks: Remarks,
) -> AsyncIterator[Streams]:
    command = Command(tuple(plugin.command), env=plugin.extras, inherit=tuple(plugin.env))
    validate_command(command)
    # Without the project's folders, which must not supply the program of a user's plugin.
    path = os.pathsep.join(own_path(environ))
    variables = {"PATH": path, "PWD": folder, "FLUX_WORKSPACE": workspace}
    env = environment(command, workspace, environ, variables)
    program, arguments = find_program(plugin.command[0], folder, path), plugin.command[1:]
    async with AsyncExitStack() as held:
        if sandbox:
            launch = await sandbox.launch((program, *arguments), folder, env, held)
        else:
            launch = supervised(program, arguments, env)
        process, kill = await _start(launch, folder, held)
        arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        pumps = [
            asyncio.create_task(_read(process, arrived, remarks)),
            asyncio.create_task(_write(process, to_send)),
            asyncio.create_task(_overhear(process, remarks)),
        ]
        try:
            with incoming, outgoing:
                yield incoming, outgoing
        finally:
            try:
                await asyncio.wait(pumps, timeout=_GRACE_SECONDS)  # Its input has ended.
            finally:
                kill()
                for pump in pumps:
                    pump.cancel()
                await asyncio.wait(pumps)
                await process.communicate()


async def _start(
    launch: Launch, folder: str, held: AsyncExitStack
) -> tuple[_Process, Callable[[], None]]:
    """The server's supervisor, and a function that kills its tree."""
    line, far_end = socket.socketpair()
    held.enter_context(line)
    pipes = []
    with far_end, ExitStack() as files:
        descriptors = [far_end.fileno()]
        for _ in launch.inputs:
            reader, writer = os.pipe()
            files.callback(os.close, reader)
            pipes.append(held.enter_context(FileIO(writer, "w")))
            descriptors.append(reader)
        argv = launch.argv(*descriptors)
        process = await asyncio.create_subprocess_exec(
            *argv,
            cwd=folder,
            env={},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=(*descriptors, *descriptors_in(argv)),
            start_new_session=True,
            limit=LARGEST,
        )

    def kill() -> None:
        if launch.reads_control:
            line.close()  # At this the supervisor kills whatever is left.
        elif process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    try:
        if not launch.reads_control:
            held.enter_context(watchdog(process.pid))
        # Only now, since nothing starts without them.
        for pipe, data in zip(pipes, launch.inputs, strict=True):
            feed, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
            held.callback(_drop_unsent, feed)
            feed.write(data)
            feed.close()
    except BaseException:
        kill()
        raise
    return process, kill


def _drop_unsent(feed: asyncio.WriteTransport) -> None:
    if feed.get_write_buffer_size():
        feed.abort()


async def _read(
    process: _Process, arrived: MemoryObjectSendStream[SessionMessage | Exception], remarks: Remarks
) -> None:
    assert process.stdout
    with arrived, suppress(anyio.BrokenResourceError):
        try:
            async for line in process.stdout:
                try:
                    message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                except ValueError:
                    remarks.add(line)
                else:
                    await arrived.send(SessionMessage(message))
        except ValueError:
            remarks.add(_TOO_LARGE.encode())


async def _write(process: _Process, to_send: MemoryObjectReceiveStream[SessionMessage]) -> None:
    assert process.stdin
    with to_send, suppress(ConnectionError):
        async for sent in to_send:
            text = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
            process.stdin.write(f"{text}\n".encode())
            await process.stdin.drain()
    process.stdin.close()


async def _overhear(process: _Process, remarks: Remarks) -> None:
    assert process.stderr
    while data := await process.stderr.read(_KEPT_BYTES):
        remarks.add(data)


@asynccontextmanager
async def over_http(
    url: str,
    token: str | None,
    extras: Mapping[str, str],
    auth: httpx2.Auth | None,
    environ: Mapping[str, str],
    remarks: Remarks,
) -> AsyncIterator[Streams]:
    headers = {**_USER_AGENT, **extras}
    if token:
        headers["authorization"] = f"Bearer {token}"
    async with (
        httpx2.AsyncClient(
            transport=_GuardedMcp(environ, url, remarks),
            headers=headers,
            auth=auth,
            trust_env=False,
        ) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=LARGEST, keep_open_on_network_error=True
        ) as streams,
    ):
        incoming, outgoing = streams
        async with cast(Any, incoming).clone() as rest:  # The client closes the one that it gets.
            try:
                yield streams
            finally:
                await _flush(outgoing, rest)


def oauth_client(url: str, environ: Mapping[str, str], grants: Sequence[str]) -> httpx2.AsyncClient:
    """A client for the addresses that the server at `url` names for its login."""
    transport = _Guarded(environ, url, grants)
    return httpx2.AsyncClient(transport=transport, headers=_USER_AGENT, trust_env=False)


async def _flush(outgoing: Any, incoming: Any) -> None:
    """Wait for the last notification to be posted, which the library would cut short.

    It may cancel a call, and a server from before 2026 does not take a closed connection for that.
    The library ends `incoming` once it has posted all of `outgoing`.
    """
    await outgoing.aclose()
    with anyio.move_on_after(_FLUSH_SECONDS):
        async for _ in incoming:
            pass


class _Guarded(httpx2.AsyncBaseTransport):
    """An HTTP transport behind the guard. The configured URL grants only its own origin."""

    def __init__(self, environ: Mapping[str, str], url: str, grants: Sequence[str] = ()) -> None:
        self._network, self._grants = configured_network(environ), grants
        self._origin = parse_url(url).origin

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return await self._send(request)
        except RunError as error:
            raise httpx2.TransportError(str(error)) from None

    async def aclose(self) -> None:
        await self._network.aclose()

    def _is_own(self, request: httpx2.Request) -> bool:
        return parse_url(str(request.url)).origin == self._origin

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        held = AsyncExitStack()
        response = await held.enter_async_context(
            self._network.request(
                request.method,
                str(request.url),
                request.headers,
                await request.aread(),
                allow_private=self._is_own(request),
                grants=self._grants,
            )
        )
        headers = httpx2.Headers(response.headers)
        headers.pop("content-encoding", None)  # The network has decoded the body.
        return httpx2.Response(response.status, headers=headers, stream=_Body(response, held))


class _GuardedMcp(_Guarded):
    """The transport of MCP's own messages, which go to no other origin."""

    def __init__(self, environ: Mapping[str, str], url: str, remarks: Remarks) -> None:
        super().__init__(environ, url)
        self._remarks = remarks

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        if not self._is_own(request):
            raise RunError(f"it redirects to {request.url}; if that is right, configure that URL")
        response = await super()._send(request)
        if request.method == "POST":
            if (status := response.status_code) >= 500:
                # The library would make it look like the server's own answer.
                await response.aclose()
                raise RunError(f"HTTP {status}")
            self._remarks.tail = b"HTTP %d" % status if status >= 400 else b""
        return response


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: HttpResponse, held: AsyncExitStack) -> None:
        self._response, self._held = response, held

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        try:
            async for data in self._response.body:
                if (size := size + len(data)) > LARGEST:
                    raise RunError(_TOO_LARGE)
                yield data
        except RunError as error:
            raise httpx2.ReadError(str(error)) from None

    async def aclose(self) -> None:
        await self._held.aclose()
