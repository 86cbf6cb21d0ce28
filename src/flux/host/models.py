"""The models of a host, by the names that runs know them by. A name is checked before any run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from flux.auth.accounts import Accounts
from flux.exceptions import ConfigurationError, UserError
from flux.journal.records import Opened, Resumed
from flux.models.catalog import canonical_name, check_model_name
from flux.models.names import GPT
from flux.net.http_transport import HttpTransport
from flux.settings.config import Config

if TYPE_CHECKING:
    from flux.models.base import Model

_NO_MODEL = (
    f"no model is chosen. Pass -m, as in `-m sonnet` or `-m openai/{GPT}`, or set `model` in"
    " config.toml in your Flux home. To try Flux offline, use `-m mock`"
)


class Models:
    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self._config, self._accounts = config, Accounts(config, environ)
        self.secrets = self._accounts.secrets
        self._transport = HttpTransport(environ=environ)
        self._resolved: dict[str, Model] = {}
        self._given: dict[str, Model] = {}

    def get(self, name: str | None) -> Model:
        if name is None:
            raise ConfigurationError(_NO_MODEL)
        if name in self._given:
            return self._given[name]
        if name not in self._resolved:
            self._resolved[name] = self._accounts.model(name, self._transport)
        return self._resolved[name]

    def register(self, model: Model) -> str:
        """Give a program's own model a name."""
        if not hasattr(model, "stream") and not hasattr(model, "complete"):
            raise UserError(f"{type(model).__name__} is no model: it has no 'complete' or 'stream'")
        self.secrets.register_all(secrets_of(model))
        name = label = label_of(model)
        while self._given.setdefault(name, model) is not model:
            name = f"{label}#{len(self._given)}"
        return name

    def checked(self, name: str | None) -> str | None:
        """The name as a run records it. Credentials that were stored meanwhile count from now."""
        if self._accounts.reload():
            self._resolved.clear()
        if name is None or name in self._given:
            return name
        try:
            check_model_name(name, self._config.vendors)
        except ConfigurationError as error:
            origin = "`model` in config.toml: " if name == self._config.model else ""
            raise ConfigurationError(f"{origin}{error}") from None
        return canonical_name(name)

    async def aclose(self) -> None:
        await self._transport.aclose()


def label_of(model: object) -> str:
    name = getattr(model, "name", None)
    if isinstance(name, str) and name:
        return name
    own = getattr(model, "model", None)
    return type(model).__name__ + (f"/{own}" if isinstance(own, str) else "")


def secrets_of(model: object) -> Mapping[str, str]:
    from flux.models.standalone import StandaloneModel

    return model.secrets if isinstance(model, StandaloneModel) else {}


def last_model(records: Sequence[object]) -> str | None:
    return next(r.model for r in reversed(records) if isinstance(r, Opened | Resumed))
