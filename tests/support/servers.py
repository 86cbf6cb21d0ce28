"""Stand-ins for particular servers, each with the refusals and the silences of the real one."""

import json
import re
from copy import copy

from tests.support.providers import StandIn, _Handler


def refusal(status, body):
    return {"status": status, "raw": json.dumps(body).encode()}


def tokens_in(part):
    """A digit is a token, as in most vocabularies, and so are four other characters."""
    text = json.dumps(part)
    digits = sum(map(str.isdigit, text))
    return digits + (len(text) - digits) // 4


class Server(StandIn):
    """It answers 404 to any GET, and keeps the connection."""

    def __init__(self, wire, replies):
        super().__init__(wire, replies)
        self.asked = []
        """The path of each GET."""

    def __enter__(self):
        super().__enter__()
        self._server.RequestHandlerClass = _Getting
        return self

    def get(self, path, headers):
        """A status and a body."""
        return 404, {"error": "not found"}


class Silent(Server):
    def get(self, path, headers):
        self.closing.wait()
        raise ConnectionAbortedError


class OpenAIGateway(Server):
    """Passes both wires on to OpenAI, where Chat takes no tools from gpt-5.6 on."""

    def answer(self, path, headers, request):
        version = re.match(r"gpt-(\d+(\.\d+)?)", request["model"])
        is_new = version and float(version[1]) >= 5.6
        if path.endswith("/chat/completions") and is_new and request.get("tools"):
            message = (
                f"Function tools with reasoning_effort are not supported for {request['model']} in"
                " /v1/chat/completions. To use function tools, use /v1/responses or set"
                " reasoning_effort to 'none'."
            )
            error = {"message": message, "type": "invalid_request_error", "code": None}
            return refusal(400, {"error": error})
        return super().answer(path, headers, request)


class LlamaServer(Server):
    def __init__(self, wire, replies, window):
        super().__init__(wire, replies)
        self.window = window

    def get(self, path, headers):
        if path != "/props":
            return super().get(path, headers)
        if not (headers["authorization"] or headers["x-api-key"]):
            return 401, {"error": {"message": "Invalid API Key", "type": "authentication_error"}}
        return 200, {"default_generation_settings": {"n_ctx": self.window}, "total_slots": 4}

    def answer(self, path, headers, request):
        if (size := tokens_in(request)) < self.window:
            return super().answer(path, headers, request)
        message = (
            f"request ({size} tokens) exceeds the available context size ({self.window} tokens),"
            " try increasing it"
        )
        self.rejections.append(message)
        error = {"code": 400, "message": message, "type": "exceed_context_size_error"}
        return refusal(400, {"error": error})


class Ollama(Server):
    """It has the model `m`, lists it only once it is loaded, and never refuses a long prompt."""

    def __init__(self, wire, replies, window=4096):
        super().__init__(wire, replies)
        self.wire = copy(self.wire)
        self.wire.authorized = lambda *_: True
        self.window = window
        self.loaded = {}
        """The window of each model in memory, by name."""
        self.truncated = 0

    def __enter__(self):
        super().__enter__()
        self.env |= {"OLLAMA_HOST": f"127.0.0.1:{self.port}"}
        return self

    def get(self, path, headers):
        if path != "/api/ps":
            return super().get(path, headers)
        return 200, {"models": [{"name": k, "context_length": n} for k, n in self.loaded.items()]}

    def answer(self, path, headers, request):
        if request["model"].lower() not in ("m", "m:latest"):
            return refusal(404, {"error": f"model '{request['model']}' not found"})
        self.loaded["m:latest"] = self.window
        if path == "/api/generate":
            return {"raw": b'{"response": "", "done": true, "done_reason": "load"}'}
        self.truncated += tokens_in(request) > self.window
        return super().answer(path, headers, request)


class _Getting(_Handler):
    def do_GET(self):
        self.server.stand_in.asked.append(self.path)
        status, body = self.server.stand_in.get(self.path, self.headers)
        self._send(status, {"content-type": "application/json"}, [json.dumps(body).encode()])
        self.wfile.write(b"0\r\n\r\n")
