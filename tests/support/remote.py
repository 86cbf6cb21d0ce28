"""System servers on loopback: a real process over TLS, one in a thread, and a link to sabotage."""

import asyncio
import gc
import os
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import trustme

from flux.surfaces.system_server.app import App, serving
from flux.surfaces.system_server.ledger import Ledger
from flux.surfaces.system_server.service import Service
from flux.system.remote.client import RemoteSystem
from tests.support import forking

TOKEN = "a-token-for-the-tests"


class Server:
    """`flux system serve`, with its workspace, home and certificates under `folder`."""

    def __init__(self, folder: Path, *flags: str):
        self.folder, self.flags = folder.resolve(), flags
        self.root, self.home = self.folder / "workspace", self.folder / "home"
        self.root.mkdir(parents=True, exist_ok=True)
        self.home.mkdir(exist_ok=True)
        self.token, self.port = TOKEN, 0
        self.ca, self.cert, self.key = (self.folder / f"{n}.pem" for n in ("ca", "cert", "key"))
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "FLUX_HOME": str(self.home),
            "FLUX_REMOTE_SYSTEM_TOKEN": TOKEN,
        }
        self._authority = trustme.CA()
        self._authority.cert_pem.write_to_path(self.ca)

    def start(self):
        """After a stop, it comes back on the same port."""
        identity = self._authority.issue_cert("127.0.0.1")
        identity.cert_chain_pems[0].write_to_path(self.cert)
        identity.private_key_pem.write_to_path(self.key)
        place = ("--workspace", self.root, "--bind", f"127.0.0.1:{self.port}")
        tls = ("--cert", self.cert, "--key", self.key)
        self.process = forking.start(
            ["system", "serve", *place, *tls, *self.flags],
            self.folder,
            self.env,
            stdout=subprocess.PIPE,
        )
        with self.process.stdout as output:
            self.url = output.readline().strip()
        assert self.url, "the server did not start"
        self.port = int(self.url.rpartition(":")[2])
        return self

    def stop(self):
        gc.collect()  # It would wait two seconds for a client that a test dropped unclosed.
        self.process.terminate()
        return self.process.wait(20)

    def crash(self):
        self.process.kill()
        self.process.wait()

    def client(self, url=None, **options):
        return RemoteSystem(url or self.url, self.token, str(self.ca), **options)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()


class _Unbounded:
    def describe(self, system):
        return system.describe()

    def run(self, command, system, ask):
        return system.run(command, ask=ask)

    def start(self, command, system):
        return system.start(command)

    def fetch(self, request, system):
        return system.fetch(request)


@contextmanager
def served_in_a_thread(new_system, pulse=5):
    """The URL of a server that adds no bounds to those of `new_system()`."""
    url, loop, stop = Future(), asyncio.new_event_loop(), asyncio.Event()

    async def main():
        with closing(Ledger(sqlite3.connect(":memory:"))) as ledger:
            service = Service(new_system, _Unbounded(), ledger)
            async with serving(App(service, TOKEN, pulse), "127.0.0.1:0", None) as address:
                url.set_result(address)
                await stop.wait()

    def run():
        with closing(loop):
            loop.run_until_complete(main())

    threading.Thread(target=run).start()
    try:
        yield url.result(20)
    finally:
        loop.call_soon_threadsafe(stop.set)


class Proxy:
    """Relays to a port on loopback, and counts connections and round trips.

    While `lose` is positive, a reply is dropped and its connection cut. `mute` drops it silently.
    """

    def __init__(self, url: str):
        prefix, _, port = url.rpartition(":")
        self._target = ("127.0.0.1", int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.url = f"{prefix}:{self._listener.getsockname()[1]}"
        self.connections = self.round_trips = self.lose = 0
        self.mute = self._asked = False

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.cut()

    def cut(self):
        """End every connection, and refuse new ones."""
        _shut(*self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(self._target)
                self._sockets += near, far
                self.connections += 1
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink, is_reply):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self.round_trips += is_reply and self._asked
                self._asked = not is_reply
                if is_reply and self.lose:
                    self.lose -= 1
                    break
                if not (is_reply and self.mute):
                    sink.sendall(data)
        _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError), each:
            each.shutdown(socket.SHUT_RDWR)
