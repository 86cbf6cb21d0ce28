"""The subscribers' WebSocket. Its handshake is refused as any other request would be."""

import asyncio
from contextlib import closing, suppress
from functools import partial

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from flux.values import Object, to_json
from flux_exchange.events.subscriptions import Subscriber, TooSlow
from flux_exchange.problems import Problem
from flux_exchange.routes.access import Anyone, Service, principal_of

router = APIRouter()

_POLICY_VIOLATION, _TRY_AGAIN_LATER = 1008, 1013


@router.websocket("/api/subscribe")
async def subscribe(socket: WebSocket, by: Anyone, exchange: Service) -> None:
    async def send(message: Object) -> None:
        try:
            await socket.send_text(to_json(message))
        except RuntimeError:  # The server has closed it, for a bad frame or an unanswered ping.
            raise WebSocketDisconnect from None

    subscriber = Subscriber(exchange, partial(principal_of, socket), send)
    try:
        await socket.accept()
        with closing(subscriber):
            await _serve(socket, subscriber)
    except* Problem as problems:
        problem = problems.exceptions[0]
        is_ours = isinstance(problem, Problem) and problem.status >= 500
        with suppress(WebSocketDisconnect, RuntimeError):
            await socket.close(_TRY_AGAIN_LATER if is_ours else _POLICY_VIOLATION)
    except* (WebSocketDisconnect, TooSlow):
        pass


async def _serve(socket: WebSocket, subscriber: Subscriber) -> None:
    async with asyncio.TaskGroup() as tasks:
        delivering = tasks.create_task(subscriber.deliver())
        while (message := await socket.receive())["type"] == "websocket.receive":
            await subscriber.handle(message.get("text") or message.get("bytes") or "")
        delivering.cancel()
