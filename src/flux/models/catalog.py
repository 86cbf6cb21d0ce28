"""From a model's name to the model. A name that resolves has all it needs to make a call.

Every command imports this module, so it loads nothing else until it has to.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

from flux.exceptions import ConfigurationError

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from flux.models.base import Model
    from flux.models.codec import Codec
    from flux.models.transport import Transport


class Vendor(NamedTuple):
    codec: Callable[[str, str], Codec]
    key_variable: str
    url_variable: str
    default_url: str
    key_header: str = "authorization"
    key_scheme: str = "Bearer "


def _anthropic_messages(provider: str, model: str) -> Codec:
    from flux.models.anthropic_messages import AnthropicMessages

    return AnthropicMessages(provider, model)


def _openai_chat(_provider: str, model: str) -> Codec:
    from flux.models.openai_chat import OpenAIChat

    return OpenAIChat(model)


VENDORS = {
    "anthropic": Vendor(
        _anthropic_messages,
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        key_header="x-api-key",
        key_scheme="",
    ),
    "openai": Vendor(
        _openai_chat, "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1"
    ),
}
ALIASES = {
    "opus": "anthropic/claude-opus-5-6",
    "sonnet": "anthropic/claude-sonnet-5-6",
    "haiku": "anthropic/claude-haiku-5-5",
}
MOCK = "mock"
KEY_VARIABLES: tuple[str, ...] = tuple(vendor.key_variable for vendor in VENDORS.values())


def resolve_model(name: str, environ: Mapping[str, str], transport: Transport) -> Model:
    prefix, rest = _split(name)
    if prefix == MOCK:
        return _offline_model(rest)

    from flux.models.credentials import read_endpoint, read_key
    from flux.models.provider import Provider

    vendor = VENDORS[prefix]
    key = read_key(environ, vendor.key_variable, vendor.key_header, vendor.key_scheme)
    endpoint = read_endpoint(environ, vendor.url_variable, vendor.default_url)
    return Provider(prefix, vendor.codec(prefix, rest), key, endpoint, transport)


def check_model_name(name: str) -> None:
    """Raise what `resolve_model` would, short of anything about keys and addresses."""
    prefix, rest = _split(name)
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
        from flux.models.scripted import ScriptedModel

        return ScriptedModel.from_file(os.path.expanduser(script))

    from flux.models.mock import MockModel

    return MockModel()


def _split(name: str) -> tuple[str, str]:
    """The prefix, and the text after it."""
    if name.startswith("claude-") and "/" not in name:
        return "anthropic", name
    prefix, slash, rest = ALIASES.get(name, name).partition("/")
    if prefix == MOCK:
        if slash and not rest:
            raise ConfigurationError("model 'mock/' names no script; write mock or mock/FILE.json")
    elif prefix not in VENDORS:
        raise _unknown(name, prefix)
    elif not rest.strip():
        raise ConfigurationError(f"model '{name}' names only a provider; write {prefix}/MODEL")
    elif not rest.isprintable():
        raise ConfigurationError(f"model {name!r} has a character that is not printable")
    return prefix, rest


def _unknown(name: str, prefix: str) -> ConfigurationError:
    from flux.values import suggestion

    prefixes = [*VENDORS, MOCK]
    if name == prefix:
        problem, candidates = f"unknown model '{name}'", [*prefixes, *ALIASES]
    else:
        problem, candidates = f"unknown prefix '{prefix}' in model '{name}'", prefixes
    return ConfigurationError(
        f"{problem}: the prefixes are {', '.join(prefixes)} (as in openai/MODEL), "
        f"and the aliases {', '.join(ALIASES)}{suggestion(prefix, candidates)}"
    )
