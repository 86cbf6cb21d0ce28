"""A web that opens no socket: a resolver and a transport for the network guard."""

import inspect

import httpx2

from flux.net.network import Network

PUBLIC = "93.184.216.34"


class Web:
    """Gives the `replies` in turn, and the last from then on. One may be an error or a function.

    A name is at a public address, unless `names` gives it others.
    """

    def __init__(self, *replies, names=None):
        self.replies, self.names = list(replies) or [httpx2.Response(200, text="ok")], names or {}
        self.sent, self.looked_up = [], []
        self.network = Network(self.resolve, lambda scheme: httpx2.MockTransport(self.handle))

    async def resolve(self, host, port):
        self.looked_up.append(host)
        return self.names.get(host, [PUBLIC])

    async def handle(self, request):
        self.sent.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return await reply(request) if inspect.iscoroutinefunction(reply) else reply

    @property
    def hosts(self):
        return [request.headers["host"] for request in self.sent]
