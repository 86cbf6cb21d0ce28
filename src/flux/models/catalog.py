"""Resolves a model's name, such as `openai/MODEL`, to a model that is ready to call.

Every command imports this module, so it loads nothing else until it has to.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from flux.exceptions import ConfigurationError
from flux.models.names import HAIKU, OPUS, SONNET

if TYPE_CHECKING:
    from flux.models.base import Model
    from flux.models.codecs.base import Codec
    from flux.models.credentials import Credential, Endpoint
    from flux.models.servers import ModelServer
    from flux.net.transport import Transport

Wire: TypeAlias = Literal["anthropic", "openai", "responses", "bedrock"]


class Vendor(NamedTuple):
    """The provider behind a model name's prefix."""

    wire: Wire
    url_variable: str | None = None
    """The variable that overrides `url`. None if the user chose `url` in the first place."""
    url: str = ""
    key_variable: str | None = None
    oauth: bool = False


_ANTHROPIC = ("ANTHROPIC_BASE_URL", "https://api.anthropic.com")
_OPENAI = ("OPENAI_BASE_URL", "https://api.openai.com/v1")
_OPENROUTER = ("OPENROUTER_BASE_URL", "https://openrouter.ai/api/v1")
_OLLAMA_HOST, _OLLAMA_PORT = "OLLAMA_HOST", 11434
_OPENAI_WIRE = "FLUX_OPENAI_WIRE"
_OPENAI_WIRES: dict[str, Wire] = {"chat": "openai", "responses": "responses"}

VENDORS = {
    "anthropic": Vendor("anthropic", *_ANTHROPIC, "ANTHROPIC_API_KEY"),
    "claude": Vendor("anthropic", *_ANTHROPIC, oauth=True),
    "openai": Vendor("openai", *_OPENAI, "OPENAI_API_KEY"),
    "codex": Vendor("responses", *_OPENAI, "OPENAI_API_KEY", oauth=True),
    "aws": Vendor("bedrock"),
    "openrouter": Vendor("openai", *_OPENROUTER, "OPENROUTER_API_KEY"),
    "ollama": Vendor("openai", _OLLAMA_HOST, "http://127.0.0.1:11434/v1"),
    "ollama-anthropic": Vendor("anthropic", _OLLAMA_HOST, "http://127.0.0.1:11434"),
}
ALIASES = {
    "opus": f"anthropic/{OPUS}",
    "sonnet": f"anthropic/{SONNET}",
    "haiku": f"anthropic/{HAIKU}",
}
MOCK = "mock"
KEY_VARIABLES: tuple[str, ...] = (
    *dict.fromkeys(vendor.key_variable for vendor in VENDORS.values() if vendor.key_variable),
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
)


def resolve_model(
    name: str,
    environ: Mapping[str, str],
    transport: Transport,
    *,
    vendors: Mapping[str, Vendor] = VENDORS,
    logins: Callable[[str], Credential | None] = lambda prefix: None,
    register: Callable[[str, str], None] = lambda name, secret: None,
    redact: Callable[[str], str] = lambda text: text,
    key_sources: Mapping[str, str] | None = None,
) -> Model:
    """The model with this name.

    `logins` gives a prefix's OAuth credential. `register` is called with each secret found.
    `redact` masks known secrets in a server's message before it is truncated. `key_sources`
    describes, by variable, each key that did not come from the environment.
    """
    prefix, model = split_name(name, vendors)
    if prefix == MOCK:
        return _offline_model(model)
    vendor = vendors[prefix]
    if vendor.wire == "bedrock":
        from flux.models.aws import aws_model

        return aws_model(model, environ, transport, register, redact)

    from flux.models import ollama
    from flux.models.credentials import read_endpoint
    from flux.models.provider import Hints, Provider

    login = logins(prefix) if vendor.oauth else None
    credential = login or _key(vendor, prefix, environ)
    wire: Wire = vendor.wire
    if vendor.url_variable == _OLLAMA_HOST:
        endpoint = ollama.endpoint(environ.get(_OLLAMA_HOST, ""), vendor.url)
        hints: Hints | None = partial(ollama.hint, model)
    else:
        endpoint = read_endpoint(environ, vendor.url_variable, vendor.url)
        if prefix == "openai":
            wire = _openai_wire(environ, at_openai=_is_vendors_own(endpoint, vendor))
        hints = partial(_wire_hint, prefix, vendor) if wire == "openai" else None
    source = f"your login from `flux auth login {prefix}`" if login else None
    if not login and (variable := vendor.key_variable):
        source = (key_sources or {}).get(variable, f"the key in {variable}")
    return Provider(
        prefix,
        _codec(wire, prefix, model),
        credential,
        endpoint,
        transport,
        hints,
        redact=redact,
        key_source=source,
        server=None if login else _server(vendor, model, endpoint, credential, transport),
    )


def check_model_name(name: str, vendors: Mapping[str, Vendor] = VENDORS) -> None:
    """Raise what `resolve_model` would, short of anything about keys and addresses."""
    prefix, rest = split_name(name, vendors)
    if prefix == MOCK and rest:
        _offline_model(rest)


def canonical_name(name: str) -> str:
    """A name that means the same model from any working directory."""
    prefix, _, script = name.partition("/")
    if prefix == MOCK and script:
        return f"{MOCK}/{os.path.abspath(os.path.expanduser(script))}"
    return name


def _offline_model(script: str) -> Model:
    if script:
        from flux.models.scripted import ScriptFileModel

        return ScriptFileModel.from_file(os.path.expanduser(script))

    from flux.models.mock import MockModel

    return MockModel()


def _is_vendors_own(endpoint: Endpoint, vendor: Vendor) -> bool:
    """Whether this is the vendor's default host or a region of it, however it was spelled."""
    usual = vendor.url.split("/")[2]
    return f".{endpoint.base.hostname}".rstrip(".").endswith(f".{usual}")


def _server(
    vendor: Vendor, model: str, endpoint: Endpoint, credential: Credential, transport: Transport
) -> ModelServer | None:
    """The server to ask for the model's window, unless it is known to be a vendor's service."""
    from flux.models.servers import ModelServer
    from flux.net.transport import Fetching

    is_ollama = vendor.url_variable == _OLLAMA_HOST or endpoint.base.port == _OLLAMA_PORT
    is_hosted = not is_ollama and vendor.url_variable and _is_vendors_own(endpoint, vendor)
    if is_hosted or not isinstance(transport, Fetching):
        return None
    return ModelServer(model, endpoint, credential, transport, expect_ollama=is_ollama)


def _openai_wire(environ: Mapping[str, str], *, at_openai: bool) -> Wire:
    """OpenAI's newer models take tools only on Responses, which few other servers speak."""
    chosen = environ.get(_OPENAI_WIRE, "").strip().lower() or ("responses" if at_openai else "chat")
    if chosen not in _OPENAI_WIRES:
        raise ConfigurationError(f"{_OPENAI_WIRE} must be {' or '.join(_OPENAI_WIRES)}")
    return _OPENAI_WIRES[chosen]


def _wire_hint(prefix: str, vendor: Vendor, status: int | None, message: str) -> str | None:
    """Names the setting that switches wire, when a Chat server asks for Responses."""
    if status not in (400, 404) or "v1/responses" not in message:
        return None
    if prefix == "openai":
        return f"to use the Responses wire, set {_OPENAI_WIRE}=responses"
    table = "a [providers.NAME] table" if vendor.url_variable else f"[providers.{prefix}]"
    return f'to use the Responses wire, set wire = "openai-responses" in {table} in config.toml'


def _codec(wire: Wire, prefix: str, model: str) -> Codec:
    if wire == "anthropic":
        from flux.models.codecs.anthropic_messages import AnthropicMessages

        return AnthropicMessages(prefix, model)
    if wire == "responses":
        from flux.models.codecs.openai_responses import OpenAIResponses

        return OpenAIResponses(prefix, model)

    from flux.models.codecs.openai_chat import OpenAIChat

    return OpenAIChat(model, prefix)


def _key(vendor: Vendor, prefix: str, environ: Mapping[str, str]) -> Credential:
    from flux.models.credentials import ApiKey, check_key

    variable = vendor.key_variable
    if variable and (key := environ.get(variable)):
        check_key(key, variable)
        if vendor.wire == "anthropic":
            return ApiKey(key, "x-api-key", "")
        return ApiKey(key, "authorization", "Bearer ")
    login = f"run `flux auth login {prefix}`"
    if vendor.oauth:
        instead = f"set {variable}" if variable else "use anthropic/MODEL with ANTHROPIC_API_KEY"
        raise ConfigurationError(f"you are not logged in to {prefix}; {login}, or {instead}")
    if variable:
        raise ConfigurationError(
            f"{variable} is not set; set it to your API key, {login},"
            " or try Flux offline with -m mock"
        )
    return ApiKey()


def split_name(name: str, vendors: Mapping[str, Vendor] = VENDORS) -> tuple[str, str]:
    """The prefix, and the text after it."""
    if name.startswith("claude-") and "/" not in name:
        return "anthropic", name
    prefix, slash, rest = ALIASES.get(name, name).partition("/")
    if prefix == MOCK:
        if slash and not rest:
            raise ConfigurationError("model 'mock/' names no script; write mock or mock/FILE.json")
    elif prefix not in vendors:
        raise _unknown(name, prefix, [*vendors, MOCK])
    elif not rest.strip():
        raise ConfigurationError(f"model '{name}' names only a provider; write {prefix}/MODEL")
    elif not rest.isprintable():
        raise ConfigurationError(f"model {name!r} has a character that is not printable")
    return prefix, rest


def _unknown(name: str, prefix: str, prefixes: list[str]) -> ConfigurationError:
    from flux.values import suggestion

    if name == prefix:
        problem, candidates = f"unknown model '{name}'", [*prefixes, *ALIASES]
    else:
        problem, candidates = f"unknown prefix '{prefix}' in model '{name}'", prefixes
    return ConfigurationError(
        f"{problem}: the prefixes are {', '.join(prefixes)} (as in openai/MODEL), "
        f"and the aliases {', '.join(ALIASES)}{suggestion(prefix, candidates)}"
    )
