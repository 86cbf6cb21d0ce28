"""The user's credentials, and the models that use them. Each is registered for redaction."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flux.auth.keyring import Keyring, Stored
from flux.exceptions import ConfigurationError
from flux.models.catalog import KEY_VARIABLES, resolve_model
from flux.models.credentials import SHORTEST_SECRET, Credential, read_endpoint
from flux.regexes import lazy_regex
from flux.secrets.registry import Secrets
from flux.secrets.sources import register_environment
from flux.settings.config import Config
from flux.system.environment import EXCHANGE_TOKEN
from flux.system.remote import TOKEN_VARIABLE

if TYPE_CHECKING:
    from flux.models.base import Model
    from flux.net.transport import Transport

_PROXY_PASSWORD = lazy_regex(r":([^:/@]+)@")
_TOKEN_FILES = ("server.token", "channel.token", "exchange/dev.token")
_AWS_SECRETS = ("aws_secret_access_key", "aws_session_token", "aws_security_token")


class Accounts:
    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self._config, self._environ = config, environ
        self._keyring = Keyring(config.home) if config.home else None
        self.secrets = Secrets()
        for name in config.secrets:
            if value := environ.get(name, "").strip():
                self.secrets.register(name, value)
        for name in (*KEY_VARIABLES, *config.key_variables, TOKEN_VARIABLE, EXCHANGE_TOKEN):
            self._register(name, environ.get(name, "").strip())
        for name, value in environ.items():
            if name.upper().endswith("_PROXY") and (found := _PROXY_PASSWORD.search(value)):
                self._register(name, found[1])
        register_environment(self.secrets, environ)
        for name, secret in (*_aws_file_secrets(environ), *_server_tokens(config.home)):
            self._register(name, secret)
        self._stored = Stored()
        self.reload()

    def reload(self) -> bool:
        """Read the keyring again, and return whether a model's credential has changed."""
        before = self._stored
        self._stored = self._keyring.read() if self._keyring else Stored()
        for name, key in self._stored.keys.items():
            self._register(name, key)
        for prefix, login in self._stored.logins.items():
            for name, token in login.secrets(prefix):
                self._register(name, token)
        for records in self._stored.plugins.values():
            for record in records.values():
                for name, token in record.secrets():
                    self._register(name, token)
        return (self._stored.keys, self._stored.logins) != (before.keys, before.logins)

    def model(self, name: str, transport: Transport) -> Model:
        keys = {
            key: value for key, value in self._stored.keys.items() if not self._environ.get(key)
        }
        return resolve_model(
            name,
            {**self._environ, **keys},
            transport,
            vendors=self._config.vendors,
            logins=partial(self._bearer, transport),
            register=self._register,
            redact=lambda text: str(self.secrets.redact(text)),
            key_sources={key: f"the key that `flux auth login` stored for {key}" for key in keys},
        )

    def _bearer(self, transport: Transport, prefix: str) -> Credential | None:
        if not self._keyring or prefix not in self._stored.logins:
            return None

        from flux.auth.oauth import Bearer, TokenClient
        from flux.net.urls import is_loopback

        vendor = self._config.vendors[prefix]
        base = read_endpoint(self._environ, vendor.url_variable, vendor.url).base
        if base.scheme == "http" and not is_loopback(base.hostname or ""):
            raise ConfigurationError(
                f"{vendor.url_variable} must use https://, unless it is on loopback:"
                f" your {prefix} login would travel unencrypted"
            )
        client = TokenClient(prefix, self._environ, transport)
        return Bearer(self._stored.logins[prefix], self._keyring, client, self._register)

    def _register(self, name: str, secret: str) -> None:
        if len(secret) >= SHORTEST_SECRET:
            self.secrets.register(name, secret)


def _server_tokens(home: Path | None) -> Iterator[tuple[str, str]]:
    """The tokens that servers have generated in this Flux home."""
    for file in (home / name for name in _TOKEN_FILES) if home else ():
        with suppress(OSError, UnicodeError):
            yield f"FLUX_{file.stem.upper()}_TOKEN", file.read_text("utf-8-sig").strip()


def _aws_file_secrets(environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The secrets of every profile in the shared credentials file, as far as it can be read."""
    default = os.path.join(environ.get("HOME") or "~", ".aws", "credentials")
    file = os.path.expanduser(environ.get("AWS_SHARED_CREDENTIALS_FILE") or default)
    if not os.path.isfile(file):
        return

    import configparser

    profiles = configparser.RawConfigParser(strict=False)
    with (
        suppress(OSError, configparser.Error),
        open(file, encoding="utf-8-sig", errors="replace") as lines,
    ):
        profiles.read_file(lines)
    for profile in profiles.values():
        for name in _AWS_SECRETS:
            yield name.upper(), profile.get(name, "")
