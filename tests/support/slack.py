"""A stand-in for Slack on loopback: the three Web API methods that Flux calls, and Socket Mode."""

import asyncio
from itertools import count

from aiohttp import web

BOT_TOKEN, APP_TOKEN, BOT = "xoxb-stand-in-bot-token", "xapp-stand-in-app-token", "UBOT"


def message(text, ts, **fields):
    return {"type": "message", "user": "U1", "channel": "C1", "text": text, "ts": ts} | fields


class FakeSlack:
    """`troubles` are what the next posts meet: an error's name, or "drop" for a lost answer."""

    def __init__(self):
        self.posts, self.acks, self.sockets = asyncio.Queue(), asyncio.Queue(), asyncio.Queue()
        self.troubles, self.tickets, self.socket_url = [], set(), None
        self._numbers, self._socket = count(1), None

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/api/{method}", self._call)
        app.router.add_get("/link", self._link)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}/api/"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def connected(self):
        self._socket = await soon(self.sockets)

    async def push(self, event, retry=0):
        """Gives the envelope's id."""
        envelope = f"envelope-{next(self._numbers)}"
        await self._socket.send_json(
            {
                "type": "events_api",
                "envelope_id": envelope,
                "payload": {"type": "event_callback", "event": event},
                "retry_attempt": retry,
            }
        )
        return envelope

    async def deliver(self, event, retry=0):
        assert await self.push(event, retry) == await soon(self.acks)

    async def refresh(self):
        await self._socket.send_json({"type": "disconnect", "reason": "refresh_requested"})
        await self.connected()

    async def hang_up(self):
        await self._socket.close()
        await self.connected()

    async def _call(self, request):
        method = request.match_info["method"]
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            return _refusal("invalid_auth")
        if method == "auth.test":
            return web.json_response({"ok": True, "user_id": BOT, "team_id": "T1"})
        if method == "apps.connections.open":
            self.tickets.add(ticket := f"ticket-{next(self._numbers)}")
            url = self.socket_url or f"ws://127.0.0.1:{self.port}/link"
            return web.json_response({"ok": True, "url": f"{url}?ticket={ticket}"})
        assert method == "chat.postMessage"
        trouble = self.troubles.pop(0) if self.troubles else None
        if trouble == "ratelimited":
            return _refusal(trouble, status=429, headers={"Retry-After": "0"})
        if trouble not in (None, "drop"):
            return _refusal(trouble)
        self.posts.put_nowait(await request.json())
        if trouble:
            request.transport.close()
        return web.json_response({"ok": True, "ts": f"{next(self._numbers)}.9"})

    async def _link(self, request):
        if request.query["ticket"] not in self.tickets:
            raise web.HTTPUnauthorized
        self.tickets.remove(request.query["ticket"])
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets.put_nowait(socket)
        async for frame in socket:
            self.acks.put_nowait(frame.json()["envelope_id"])
        return socket


async def soon(queue):
    return await asyncio.wait_for(queue.get(), 30)


def _refusal(error, **options):
    return web.json_response({"ok": False, "error": error}, **options)
