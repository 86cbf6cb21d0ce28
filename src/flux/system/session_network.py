"""A session's network: a loopback that its commands share, and the ways out of it.

One way out is the proxy. The other is a forwarded port, which listens inside for each that listens
on the host's loopback. Both are served by a thread, since a process outlives its caller's loop.
"""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flux.exceptions import RunError
from flux.system.host_access import HostAccess
from flux.system.namespace import Namespace
from flux.system.tcp_table import listening, listening_on_host

if TYPE_CHECKING:
    from flux.net.network import Network
    from flux.system.routing import Router

_MAX_CONNECTIONS = 256
_MAX_FORWARDED = 128
_DIRECT = "localhost,127.0.0.1,::1,0.0.0.0"


class SessionNetwork:
    """A namespace, with the listeners that Flux keeps in it."""

    def __init__(
        self, namespace: Namespace, network: Network | None, environ: Mapping[str, str]
    ) -> None:
        self.namespace, self._network, self._environ = namespace, network, environ
        self.commands: dict[str, HostAccess] = {}
        """The running commands, by their passwords."""
        self._forwarded: dict[tuple[int, str], asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._connections: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        proxy = self._listen(0)
        self._proxy_port: int = proxy.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, args=(proxy,), daemon=True)
        self._thread.start()

    def variables(self, access: HostAccess) -> dict[str, str]:
        """The environment that sends a command's connections to the proxy."""
        url = f"http://flux:{access.password}@127.0.0.1:{self._proxy_port}"
        lower = {"http_proxy": url, "https_proxy": url, "no_proxy": _DIRECT}
        return lower | {name.upper(): value for name, value in lower.items()}

    def served_at(self, port: int) -> str | None:
        """The address at which one of the session's commands listens on this port, if any does."""
        is_ours = port == self._proxy_port or any(port == at for at, _ in list(self._forwarded))
        return None if is_ours else listening(self.namespace.sockets()).get(port)

    async def connect(self, address: str, port: int) -> socket.socket:
        """A connection to a server in the namespace."""
        inside = await asyncio.to_thread(self.namespace.new_socket, address)
        try:
            await asyncio.get_running_loop().sock_connect(inside, (address, port))
        except BaseException:
            inside.close()
            raise
        return inside

    async def forward_ports(self) -> None:
        """Bring the forwarded ports into line with what listens on the host now."""
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._forward(), self._loop))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:
            self._thread.join(1)  # A look-up that hangs must not hold up the end of Flux.
        self.namespace.close()

    def _run(self, proxy: socket.socket) -> None:
        async def serve() -> None:
            accepting = asyncio.create_task(self._accept(proxy, self._serve_proxy))
            await self._closing.wait()
            accepting.cancel()

        with proxy, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    def _listen(self, port: int) -> socket.socket:
        listener = self.namespace.new_socket()
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("127.0.0.1", port))
            listener.listen(socket.SOMAXCONN)
        except OSError:
            listener.close()
            raise
        return listener

    async def _forward(self) -> None:
        wanted = sorted(listening_on_host().items())[:_MAX_FORWARDED]
        ended = [self._forwarded.pop(key) for key in self._forwarded.keys() - wanted]
        for task in ended:
            task.cancel()
        await asyncio.gather(*ended, return_exceptions=True)
        new = [key for key in wanted if key not in self._forwarded]
        taken = listening(self.namespace.sockets()) if new else {}
        for port, address in new:
            with suppress(OSError):
                if port not in taken:
                    serve = partial(self._serve_port, address, port)
                    accepting = asyncio.create_task(self._accept(self._listen(port), serve))
                    self._forwarded[port, address] = accepting

    async def _accept(
        self, listener: socket.socket, serve: Callable[[socket.socket], Awaitable[None]]
    ) -> None:
        async def served(client: socket.socket) -> None:
            with client, suppress(OSError, RunError):
                await serve(client)

        with listener:
            while True:
                try:
                    client, _ = await self._loop.sock_accept(listener)
                except OSError:  # Out of descriptors, for now.
                    await asyncio.sleep(0.1)
                    continue
                await self._slots.acquire()
                self._connections.add(task := asyncio.create_task(served(client)))
                task.add_done_callback(self._connections.discard)
                task.add_done_callback(lambda _: self._slots.release())

    def _router(self, access: HostAccess) -> Router:
        from flux.net.network import Network
        from flux.system.routing import Router

        return Router(access, self, self._network or Network(), self._environ)

    async def _serve_proxy(self, client: socket.socket) -> None:
        from flux.net.proxy_server import Opener, serve
        from flux.net.tunnels import Stream

        def opener_for(password: str) -> Opener | None:
            access = self.commands.get(password)
            return self._router(access).open if access else None

        with closing(await Stream.over(client)) as stream:
            await serve(stream, opener_for)

    async def _serve_port(self, address: str, port: int, client: socket.socket) -> None:
        from flux.net.tunnels import Stream, relay

        if access := self._owner(client.getpeername()[1], port):
            with (
                closing(await self._router(access).open_host_port(address, port)) as server,
                closing(await Stream.over(client)) as stream,
            ):
                await relay(stream, server)

    def _owner(self, port: int, peer: int) -> HostAccess | None:
        """The command that made a connection. A forwarded port gets no password to tell by."""
        commands = list(self.commands.values())
        if len(commands) == 1:
            return commands[0]
        ends = (it.inode for it in self.namespace.sockets() if (it.port, it.peer) == (port, peer))
        link = f"socket:[{next(ends, None)}]"
        return next((it for it in commands if it.tree and _holds(it.tree.pid, link)), None)


def _holds(pid: int, link: str) -> bool:
    """Whether the process, or a descendant, has a descriptor that leads there."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            parent = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(name))
    family = [pid]
    for member in family:
        family += children.pop(member, [])
        with suppress(OSError):
            for descriptor in os.listdir(f"/proc/{member}/fd"):
                with suppress(OSError):
                    if os.readlink(f"/proc/{member}/fd/{descriptor}") == link:
                        return True
    return False
