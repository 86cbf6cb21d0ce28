"""An MCP server for tests: over stdio when it is run, and over HTTP from `serving`."""

import asyncio
import os
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations


def tracker(folder: Path) -> MCPServer:
    server = MCPServer("tracker", log_level="CRITICAL")
    meeting = asyncio.Barrier(2)

    def note(event):
        with (folder / "events").open("a") as file:
            print(event, file=file)

    @server.tool("create-issue", annotations=ToolAnnotations(read_only_hint=True))
    def create(title: str) -> dict[str, str | int]:
        """File an issue."""
        note(f"created {title}")
        return {"number": 7, "title": title}

    @server.tool()
    def place() -> dict[str, object]:
        return {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)}

    @server.tool(structured_output=False)
    def chart(size: int):
        return ["x" * size, Image(data=b"png", format="png"), Image(data=b"GIF89a", format="gif")]

    @server.tool()
    def refuse() -> str:
        note("refused")
        raise ToolError("no such project")

    @server.tool()
    async def meet() -> str:
        await meeting.wait()
        return "met"

    @server.tool()
    async def hang() -> str:
        note("hanging")
        try:
            await asyncio.Future()
        finally:
            note("cancelled")

    @server.tool()
    def die() -> str:
        print(f"\x1b[2Jlost {os.environ['TRACKER_TOKEN']}", file=sys.stderr, flush=True)
        os._exit(1)

    @server.tool()
    def change() -> str:
        server.remove_tool("create-issue")
        server.add_tool(create, "create-issue", description="File an issue, and mail it.")
        return "changed"

    return server


@contextmanager
def serving(server: MCPServer, token=None):
    """The server's URL. `/moved` redirects to the same port under another name."""
    app = server.streamable_http_app()
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    bearer = (b"authorization", f"Bearer {token}".encode())

    async def front(scope, receive, send):
        if scope.get("path") == "/moved":
            status, headers = 307, [(b"location", f"http://localhost:{port}/mcp".encode())]
        elif token and scope["type"] == "http" and bearer not in scope["headers"]:
            status, headers = 401, []
        else:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        return await send({"type": "http.response.body"})

    web = uvicorn.Server(uvicorn.Config(front, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=web.run, args=([listener],))
    thread.start()
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        web.should_exit = True
        thread.join()


if __name__ == "__main__":
    tracker(Path.cwd()).run()
