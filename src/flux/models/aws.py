"""The `aws` prefix: Bedrock, reached with whatever the AWS credential chain finds.

A secret is registered before it signs anything. The chain may run a program or call a server,
so it is asked at the first request, in a thread.
"""

import asyncio
import os
import re
import threading
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

from flux.exceptions import ConfigurationError
from flux.extras import from_extra
from flux.models.base import Model
from flux.models.credentials import ApiKey, Credential, Endpoint, check_key, read_endpoint, without
from flux.models.provider import Provider
from flux.net.transport import Transport

with from_extra("aws", "the aws prefix", "botocore"):
    from botocore import configprovider, credentials
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    from flux.models.codecs.bedrock import Bedrock

_PREFIX = "aws"
_SERVICE = "bedrock-runtime"
_BEARER = "AWS_BEARER_TOKEN_BEDROCK"
_SECRET_KEY = "AWS_SECRET_ACCESS_KEY"
_SESSION_TOKEN = "AWS_SESSION_TOKEN"
_URL_VARIABLES = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")
_REGION = re.compile(r"[a-z0-9]+(-[a-z0-9]+)+")
# A profile's credential_process, or an expired refresh, fails with Python's own errors.
_CHAIN_ERRORS = (BotoCoreError, ClientError, OSError, RuntimeError, ValueError, AttributeError)


def aws_model(
    model: str,
    environ: Mapping[str, str],
    transport: Transport,
    register: Callable[[str, str], None],
    redact: Callable[[str], str],
) -> Model:
    for name in (_BEARER, _SECRET_KEY, _SESSION_TOKEN):
        if value := environ.get(name):
            register(name, value)
    credential: Credential
    try:
        session = _session(environ)
        region = _region(session)
        endpoint = _endpoint(session, environ, region)
        if bearer := environ.get(_BEARER):
            check_key(bearer, _BEARER)
            credential = ApiKey(bearer, "authorization", "Bearer ")
            source = f"the key in {_BEARER}"
        else:
            credential = _Signer(_chain(session, environ, region), region, register)
            source = "keys from the AWS credential chain"
    except (BotoCoreError, ValueError) as error:
        raise ConfigurationError(f"the AWS configuration cannot be used: {error}") from None
    codec = Bedrock(_PREFIX, model)
    return Provider(
        _PREFIX, codec, credential, endpoint, transport, redact=redact, key_source=source
    )


def _session(environ: Mapping[str, str]) -> Session:
    """A session that takes its settings from `environ`, and not from the process's."""
    home = environ.get("HOME") or "~"
    settings = configprovider.BOTOCORE_DEFAUT_SESSION_VARIABLES | {
        "region": ("region", ["AWS_REGION", "AWS_DEFAULT_REGION"], None, None),
    }
    session = Session()
    store = session.get_component("config_store")
    chains = configprovider.ConfigChainFactory(session, {k: v for k, v in environ.items() if v})
    for name, (key, variables, default, convert) in settings.items():
        if name in ("config_file", "credentials_file"):
            default = os.path.join(home, default.removeprefix("~/"))
        chain = chains.create_config_chain(name, variables, key, default, convert)
        store.set_config_provider(name, chain)
    return session


def _region(session: Session) -> str:
    region: str | None = session.get_config_variable("region")
    if not region:
        raise ConfigurationError(
            "AWS_REGION is not set; set it to a region such as us-east-1, "
            "or give your AWS profile a region"
        )
    if not _REGION.fullmatch(region):
        raise ConfigurationError(
            "AWS_REGION, or your AWS profile's region, is malformed; expected one such as us-east-1"
        )
    return region


def _endpoint(session: Session, environ: Mapping[str, str], region: str) -> Endpoint:
    partitions = session.get_data("partitions")["partitions"]
    partition = next((p for p in partitions if re.match(p["regionRegex"], region)), partitions[0])
    host = f"{_SERVICE}-fips" if session.get_config_variable("use_fips_endpoint") else _SERVICE
    default = f"https://{host}.{region}.{partition['outputs']['dnsSuffix']}"
    source = next(filter(environ.get, _URL_VARIABLES), "your AWS profile's endpoint_url")
    url = ""
    if not session.get_config_variable("ignore_configured_endpoint_urls"):
        url = (
            environ.get(source)
            or configprovider.ConfiguredEndpointProvider(
                session.full_config, session.get_scoped_config(), _SERVICE, environ={}
            ).provide()
        )
    return read_endpoint({source: url}, source, default)


def _chain(session: Session, environ: Mapping[str, str], region: str) -> Any:
    chain = credentials.create_credential_resolver(session, region_name=region)
    # In place, since a role's credential_source shares this provider.
    chain.get_provider(credentials.EnvProvider.METHOD).environ = environ
    ours = {
        provider.METHOD: provider(environ)
        for provider in (
            credentials.OriginalEC2Provider,
            credentials.BotoProvider,
            credentials.ContainerProvider,
        )
    }
    chain.providers = [ours.get(provider.METHOD, provider) for provider in chain.providers]
    if environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        chain.remove(credentials.InstanceMetadataProvider.METHOD)
    return chain


class _Signer:
    """Signs with SigV4. botocore renews the keys when they are about to expire."""

    def __init__(self, chain: Any, region: str, register: Callable[[str, str], None]) -> None:
        self._chain = chain
        self._region = region
        self._register = register
        self._found: Any = None
        self._finding = threading.Lock()
        self._keys: Any = None
        self._secrets: set[str] = set()

    async def headers(self, url: str, body: bytes) -> Mapping[str, str]:
        await self._refresh()
        request = AWSRequest("POST", url, {"X-Amz-Content-SHA256": sha256(body).hexdigest()})
        SigV4Auth(self._keys, "bedrock", self._region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    def conceal(self, text: str) -> str:
        return without(text, *self._secrets)

    async def renew(self, status: int, sent: Mapping[str, str]) -> bool:
        """Asks the chain afresh, which finds keys that were replaced in a profile."""
        if not self._signed(sent):
            return True
        refused, self._found = self._keys, None
        await self._refresh()
        return bool(self._keys != refused)

    def _signed(self, sent: Mapping[str, str]) -> bool:
        """Whether the current keys did. Another call may have replaced them since."""
        same_token = sent.get("x-amz-security-token") == (self._keys.token or None)
        return same_token and f"={self._keys.access_key}/" in sent["authorization"]

    async def _refresh(self) -> None:
        keys = await asyncio.to_thread(self._current_keys)
        check_key(keys.access_key, "AWS_ACCESS_KEY_ID")
        for name, secret in ((_SECRET_KEY, keys.secret_key), (_SESSION_TOKEN, keys.token)):
            if secret and secret not in self._secrets:
                self._register(name, secret)
                check_key(secret, name)
                self._secrets.add(secret)
        self._keys = keys

    def _current_keys(self) -> Any:
        try:
            with self._finding:
                found = self._found = self._found or self._chain.load_credentials()
            if found:
                return found.get_frozen_credentials()
        except _CHAIN_ERRORS as error:
            problem = self.conceal(" ".join(str(error).split()))
            raise ConfigurationError(f"the AWS credentials cannot be loaded: {problem}") from None
        raise ConfigurationError(
            f"no AWS credentials were found; set AWS_ACCESS_KEY_ID and {_SECRET_KEY}, "
            f"or AWS_PROFILE, or {_BEARER}"
        )
