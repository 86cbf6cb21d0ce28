"""A client of one MCP server. It connects when needed, and never sends a call twice.

Whatever the server does, the caller gets a result or a `RunError`, in bounded time. The server is
offered no sampling, roots or elicitation.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, TypeAlias

from mcp import Client, MCPError, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError
from msgspec import Struct

from flux import __version__
from flux.exceptions import Interrupted, RunError, UserError
from flux.integrations.mcp import LoginRequired
from flux.integrations.mcp.oauth import describe
from flux.integrations.mcp.transports import Remarks, Streams
from flux.media import File, check_files, from_base64
from flux.values import Json, Object

_MOST_TOOLS = 500
_GOODBYE_SECONDS = 3

Connect: TypeAlias = Callable[[Remarks], AbstractAsyncContextManager[Streams]]

# With no handler, Python would print what the library logs, and that quotes the server.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Tool(Struct, frozen=True):
    name: str
    description: str
    schema: Object


class Result(Struct, frozen=True):
    text: str
    structured: Json
    others: list[str]
    """Names the content that is not text."""
    is_error: bool
    files: list[File] = []


class _Connection:
    """A connection in its own task, since the library's scopes must end where they began."""

    def __init__(self, connect: Connect) -> None:
        self.remarks, self.users, self.is_retired = Remarks(), 0, False
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._hold(connect))

    @property
    def is_open(self) -> bool:
        return self._client.done() and not self.task.done()

    async def client(self) -> Client:
        either: list[asyncio.Future[Any]] = [self._client, self.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self.task.done():
            failure = None if self.task.cancelled() else self.task.result()
            raise failure or RunError("it was stopped")
        return self._client.result()

    def close(self) -> None:
        if not self.task.cancelling():
            self.task.cancel()
            # The first starts a polite goodbye, which a server that hangs would never return.
            self.task.get_loop().call_later(_GOODBYE_SECONDS, self.task.cancel)

    async def _hold(self, connect: Connect) -> Exception | None:
        me = types.Implementation(name="flux", version=__version__)
        try:
            async with Client(
                connect(self.remarks), client_info=me, cache=None, validate_tool_results=False
            ) as client:
                self._client.set_result(client)
                await asyncio.Future()
        except Exception as error:
            return error
        return None


class Server:
    """An MCP server. `explain` makes a message of a failure's cause and its last output."""

    def __init__(
        self, name: str, connect: Connect, timeout: float, explain: Callable[[str, Remarks], str]
    ) -> None:
        self._name, self._connect, self._timeout, self._explain = name, connect, timeout, explain
        self._connections: list[_Connection] = []

    async def tools(self) -> list[Tool]:
        """What it offers now. A server that has gone since its last use is started anew."""
        was_open = (current := self._current()) and current.is_open
        try:
            return await self._list()
        except RunError as error:
            if not was_open or isinstance(error.__cause__, TimeoutError):
                raise
        return await self._list()

    async def call(self, name: str, arguments: Object) -> Result:
        """Raises `Interrupted` if the call may have happened and there is no answer."""
        async with self._client(is_call=True) as client:
            result = await client.call_tool(name, arguments)
        files: list[File] = []
        content = [it for it in result.content if result.is_error or not _take_file(it, files)]
        texts, others = _sorted_out(content)
        return Result("\n".join(texts), result.structured_content, others, result.is_error, files)

    async def aclose(self) -> None:
        connections, self._connections = self._connections, []
        if running := [each for each in connections if not each.task.done()]:
            for connection in running:
                connection.close()
            await asyncio.wait([connection.task for connection in running])

    async def _list(self) -> list[Tool]:
        tools: list[Tool] = []
        async with self._client(is_call=False) as client:
            cursor = None
            while True:
                page = await client.list_tools(cursor=cursor)
                found = [Tool(t.name, t.description or "", t.input_schema) for t in page.tools]
                # An empty cursor is followed. A server that meant the end by it starts over.
                if cursor == "" and found[:1] == tools[:1]:
                    return tools
                tools += found
                if len(tools) > _MOST_TOOLS:
                    raise RunError(f"it has more than {_MOST_TOOLS} tools")
                if (cursor := page.next_cursor) is None:
                    return tools

    def _current(self) -> _Connection | None:
        self._connections = [each for each in self._connections if not each.task.done()]
        return next((each for each in self._connections if not each.is_retired), None)

    @asynccontextmanager
    async def _client(self, *, is_call: bool) -> AsyncIterator[Client]:
        """A connection that fails is retired, and closed when its other calls have ended."""
        if not (connection := self._current()):
            self._connections.append(connection := _Connection(self._connect))
        connection.users += 1
        try:
            async with asyncio.timeout(self._timeout):
                yield await connection.client()
        except Exception as error:
            answered = type(error) is MCPError
            connection.is_retired |= not (is_call and answered)
            first = _first_of(error)
            cause, kind = self._cause(first), RunError
            if isinstance(first, AuthorizationRequiredError) and not is_call:
                kind = LoginRequired
            # A refused login too, since the refusal may be of a response that was being resumed.
            if is_call and not answered:
                cause, kind = f"{cause}; the call may have taken effect", Interrupted
            raise kind(self._explain(cause, connection.remarks)) from error
        finally:
            connection.users -= 1
            if connection.is_retired and not connection.users:
                connection.close()

    def _cause(self, error: BaseException) -> str:
        match error:
            case OAuthError():
                return describe(error, self._name)
            case TimeoutError():
                return f"no answer within {self._timeout:g} s (timeout_secs)"
            case ConnectionClosedError():
                return str(error.__cause__ or "the server ended the connection")
            case MCPError() | RunError() | OSError():
                return str(error)
        return f"its answer is not valid MCP ({type(error).__name__})"


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _take_file(block: types.ContentBlock, files: list[File]) -> bool:
    """Add the block to the files, if it is an image or a PDF that is within the limits."""
    match block:
        case (
            types.ImageContent(data=data)
            | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data))
        ):
            with suppress(UserError):
                check_files([*files, file := from_base64(data)])
                files.append(file)
                return True
    return False


def _sorted_out(content: Sequence[types.ContentBlock]) -> tuple[list[str], list[str]]:
    texts, others = [], []
    for block in content:
        match block:
            case types.TextContent(text=text):
                texts.append(text)
            case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
                texts.append(text)
            case types.EmbeddedResource():
                others.append(f"the binary resource {block.resource.uri}")
            case types.ResourceLink():
                others.append(f"a link to {block.uri}")
            case _:
                others.append(f"{block.type} ({block.mime_type})")
    return texts, others
