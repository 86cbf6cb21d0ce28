"""A network for the sandbox's proxy, in which every connection ends at one server of the test's."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from flux.net.network import Network, system_connector

PUBLIC = "93.184.216.34"


class _Handler(SimpleHTTPRequestHandler):
    def log_request(self, *_):
        self.server.requests.append((self.path, dict(self.headers)))

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        """As a proxy that wants a password. It serves what comes through the tunnel itself."""
        is_known = "Proxy-Authorization" in self.headers
        self.send_response(200 if is_known else 407)
        self.end_headers()
        self.close_connection = not is_known

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


class Internet:
    """Serves `folder`. A name that starts with `inner` has a private address."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        (folder / "hello").write_text("hi")
        self.folder, self.resolved, self.connected, self.requests = folder, [], [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self._server.requests = self.requests
        self.port = self._server.server_port
        self.network = Network(self._resolve, connector=self._connect)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    async def _resolve(self, host, port):
        self.resolved.append(host)
        return ["10.0.0.5" if host.startswith("inner") else PUBLIC]

    async def _connect(self, address, port):
        self.connected.append((address, port))
        return await system_connector("127.0.0.1", self.port)
