"""`OllamaModel`, Ollama's address, and hints for its errors. Its address needs no grant."""

from shlex import quote
from urllib.parse import urlsplit

from flux.exceptions import ConfigurationError
from flux.models.credentials import Endpoint, url_problem
from flux.models.names import LLAMA
from flux.models.standalone import StandaloneModel

__all__ = ["OllamaModel"]

# The variable also tells the server where to listen, so it often names every interface.
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}


class _Default(str):
    """An argument that was left out, and so gives way to the environment."""


_USUAL_URL = _Default("http://localhost:11434")


class OllamaModel(StandaloneModel):
    def __init__(self, model: str = LLAMA, base_url: str = _USUAL_URL) -> None:
        super().__init__(f"ollama/{model}", base_url=None if base_url is _USUAL_URL else base_url)


def endpoint(host: str, default: str) -> Endpoint:
    """`host` is read as Ollama reads OLLAMA_HOST: its scheme, name and port are each optional."""
    usual, host = urlsplit(default), host.strip().strip("\"'")
    url = host if "://" in host else f"http://{_named(host)}"
    if problem := url_problem(url):
        raise ConfigurationError(f"OLLAMA_HOST {problem}; expected one such as {usual.netloc}")
    given = urlsplit(url)
    name = given.hostname or ""
    name = _LOOPBACK.get(name, f"[{name}]" if ":" in name else name)
    port = given.port or (None if "://" in host else usual.port)
    path = given.path.rstrip("/").removesuffix("/v1") + usual.path
    base = given._replace(netloc=f"{name}:{port}" if port else name, path=path)
    return Endpoint(base, configured=True)


def hint(model: str, status: int | None, message: str) -> str | None:
    if status is None:
        return "start Ollama with `ollama serve`, or check OLLAMA_HOST"
    if status == 404 and "model" in message.lower():
        return f"download the model with `ollama pull {quote(model)}`"
    return None


def _named(host: str) -> str:
    if host.count(":") > 1 and "[" not in host:
        return f"[{host}]"
    return f"127.0.0.1{host}" if host[:1] in ("", ":") else host
