"""The WebSocket clients of socket channels. Each reconnects, with backoff, after any failure."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from flux.exceptions import Denied, InvalidValue, RunError
from flux.net.network import NetworkError
from flux.net.websockets import open_socket
from flux_connectors.calling import socket_request
from flux_connectors.calling.credentials import secrets_of
from flux_connectors.definition import Channel as Binding
from flux_connectors.webhooks import read_message
from flux_exchange.connections import unseal
from flux_exchange.events.channels import Channel, binding_of
from flux_exchange.events.store import accept
from flux_exchange.exchange import Exchange
from flux_exchange.problems import Problem

FIRST_WAIT, LONGEST_WAIT = 1.0, 30.0

_log = logging.getLogger(__name__)


class State(Struct, frozen=True, omit_defaults=True):
    status: Literal["starting", "running", "retrying", "refused", "stopped"]
    reason: str | None = None


class Sockets:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.states: dict[str, State] = {}

    def restart(self, channel: Channel) -> None:
        """It does nothing for a channel that is no socket, or that cannot run."""
        self.stop(channel.id)
        with suppress(Problem):
            binding = binding_of(self._exchange, channel)
            if binding.transport == "socket":
                self.states[channel.id] = State("starting")
                self._tasks[channel.id] = asyncio.create_task(self._reconnect(channel, binding))

    def stop(self, id: str) -> None:
        if id in self._tasks:
            self._tasks.pop(id).cancel()
            del self.states[id]

    async def aclose(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _reconnect(self, channel: Channel, binding: Binding) -> None:
        wait = FIRST_WAIT
        while True:
            began = time.monotonic()
            state = await self._attempt(channel, binding)
            # Only a socket that lasted starts the waits anew: a vendor may accept, and hang up.
            was_open = self.states[channel.id].status == "running"
            if was_open and time.monotonic() - began > LONGEST_WAIT:
                wait = FIRST_WAIT
            self.states[channel.id] = state
            await asyncio.sleep(wait)
            wait = min(wait * 2, LONGEST_WAIT)

    async def _attempt(self, channel: Channel, binding: Binding) -> State:
        try:
            await self._listen(channel, binding)
        except NetworkError as error:
            return State("retrying" if error.transient else "refused", str(error))
        except Denied as error:
            remedy = "to give one, start Exchange with --private-host HOST"
            return State("refused", f"{error}; {remedy}")
        except RunError as error:
            return State("refused", str(error))
        except Problem as problem:
            return State("retrying", str(problem))
        except Exception as error:  # Its text may hold a credential.
            _log.error("the socket of %s failed with %s", channel, type(error).__name__)
        return State("retrying", "the socket failed")

    async def _listen(self, channel: Channel, binding: Binding) -> None:
        exchange, provider = self._exchange, self._exchange.provider(channel.connector)
        load = partial(exchange.database.run, unseal, exchange.vault, channel.connection)
        connection = await load()
        url, headers, subprotocols = socket_request(provider, binding, connection)
        secrets, grants = secrets_of(provider, connection), exchange.deployment.private_hosts
        async with open_socket(exchange.network, url, headers, subprotocols, grants=grants) as link:
            self.states[channel.id] = State("running")
            while True:
                message = await link.receive()
                with suppress(InvalidValue):
                    delivery = read_message(provider, binding, message)
                    # After a rotation, the vendor knows both the socket's credential and the new.
                    delivery = replace(delivery, payload=secrets.redact(delivery.payload))
                    await accept(exchange, channel.id, delivery, secrets_of(provider, await load()))
