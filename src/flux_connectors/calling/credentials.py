"""Adds credentials to a request. None is sent that could not be redacted afterwards."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from flux.exceptions import InvalidValue
from flux.secrets.registry import SHORTEST, Secrets
from flux_connectors.definition import Alternative, Credential, Placed, Provider, Setting
from flux_connectors.setting_values import Connection, Missing, MissingSettings, value_of

SHORTEST_CREDENTIAL = 6


class AuthParams(Struct, frozen=True):
    """The headers and query fields that authentication adds to a request."""

    headers: dict[str, str] = {}
    query: dict[str, str] = {}

    def __repr__(self) -> str:
        return "AuthParams()"


def auth_params(
    provider: Provider, service: str, own: Sequence[Alternative] | None, connection: Connection
) -> AuthParams:
    """By the first alternative that is fully stored. Otherwise raises `MissingSettings`."""
    lacks: list[Missing] = []
    for alternative in provider.alternatives(own):
        missing = [name for name in alternative.credentials if not _stored(connection, name)]
        if missing:
            message = f"{provider.id} needs the credential {' and '.join(missing)}"
            lacks.append(Missing("credential", service, missing[0], message))
            continue
        try:
            return _params_for(provider, service, alternative, connection)
        except MissingSettings as error:
            lacks.insert(0, error.lack)
    if lacks:
        raise MissingSettings(lacks[0])
    return AuthParams()


def user_setting(provider: Provider, service: str, credential: Credential) -> Setting:
    """The one that names a basic credential's user, whether or not the definition declares it."""
    binds = f"username.{credential.name}"
    declared = [each for each in provider.config if each.binds == binds]
    implied = Setting(name="user", label="User", help="", binds=binds)
    return min(declared, key=lambda each: each.service != service, default=implied)


def secrets_of(provider: Provider, connection: Connection) -> Secrets:
    """Every credential of the connection, in each form that it has on the wire."""
    return _registered(tuple(secret_values(provider, connection)))


@lru_cache(maxsize=64)
def _registered(values: tuple[tuple[str, str], ...]) -> Secrets:
    """Shared, since working out the wire forms takes longer than all the rest of a call."""
    secrets = Secrets()
    for name, value in values:
        secrets.register(name, value)
    return secrets


def secret_values(provider: Provider, connection: Connection) -> Iterator[tuple[str, str]]:
    """`Secrets` knows their encodings, but not that a basic one is encoded along with its user."""
    suffixes = {each.name: each.user_suffix for each in provider.auth}
    for name in connection.credentials:
        if _length(secret := _stored(connection, name)) >= SHORTEST:
            yield name, secret
            for (_, binds), user in connection.settings.items():
                if binds == f"username.{name}":
                    yield name, f"{user}{suffixes.get(name, '')}:{secret}"


def _params_for(
    provider: Provider, service: str, alternative: Alternative, connection: Connection
) -> AuthParams:
    auth = AuthParams()
    for credential in map(provider.credential, alternative.credentials):
        secret = _stored(connection, credential.name)
        if _length(secret) < SHORTEST_CREDENTIAL:
            raise InvalidValue(
                f"the credential {credential.name} is shorter than {SHORTEST_CREDENTIAL}"
                " characters, so it could not be kept out of a response"
            )
        match credential.scheme:
            case "bearer":
                auth.headers["authorization"] = f"Bearer {secret}"
            case "basic":
                user = value_of(provider, user_setting(provider, service, credential), connection)
                pair = f"{user or ''}{credential.user_suffix}:{secret}"
                auth.headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
            case Placed(header=header) if header:
                auth.headers[header.name.lower()] = header.prefix + secret
            case Placed(query=query) if query:
                auth.query[query.name] = secret
    return auth


def _stored(connection: Connection, name: str) -> str:
    """Without the line end that came along when it was pasted."""
    return connection.credentials.get(name, "").strip()


def _length(secret: str) -> int:
    return len(secret) - secret.count("\n") - secret.count("\r")
