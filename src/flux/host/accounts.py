"""Joins the catalog to the user's credentials. Each is registered for redaction, used or not."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

from flux.envelope.secrets import Secrets
from flux.host.config import Config
from flux.host.keyring import Keyring, Stored
from flux.models.catalog import KEY_VARIABLES, resolve_model
from flux.models.credentials import SHORTEST_SECRET
from flux.system.remote import TOKEN_VARIABLE

if TYPE_CHECKING:
    from collections.abc import Mapping

    from flux.models.base import Model
    from flux.models.credentials import Credential
    from flux.models.transport import Transport

_PROXY_PASSWORD = re.compile(r":([^:/@]+)@")


class Accounts:
    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self._config, self._environ = config, environ
        self._keyring = Keyring(config.home) if config.home else None
        self.secrets = Secrets()
        for name in config.secrets:
            if value := environ.get(name, "").strip():
                self.secrets.register(name, value)
        for name in (*KEY_VARIABLES, *config.key_variables, TOKEN_VARIABLE):
            self._register(name, environ.get(name, "").strip())
        for name, value in environ.items():
            if name.upper().endswith("_PROXY") and (found := _PROXY_PASSWORD.search(value)):
                self._register(name, found[1])
        self.reload()

    def reload(self) -> None:
        """Take in what other processes have stored since."""
        self._stored = self._keyring.read() if self._keyring else Stored()
        for name, key in self._stored.keys.items():
            self._register(name, key)
        for prefix, login in self._stored.logins.items():
            for name, token in login.secrets(prefix):
                self._register(name, token)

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
        )

    def _bearer(self, transport: Transport, prefix: str) -> Credential | None:
        if not self._keyring or prefix not in self._stored.logins:
            return None

        from flux.host.oauth import Bearer, TokenClient

        client = TokenClient(prefix, self._environ, transport)
        return Bearer(self._stored.logins[prefix], self._keyring, client, self._register)

    def _register(self, name: str, secret: str) -> None:
        if len(secret) >= SHORTEST_SECRET:
            self.secrets.register(name, secret)
