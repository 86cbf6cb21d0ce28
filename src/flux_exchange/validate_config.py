"""Start-up checks, which refuse a deployment that is open to strangers or usable by nobody."""

from urllib.parse import urlsplit

from msgspec.structs import replace

from flux.exceptions import ConfigurationError
from flux.http.sockets import host_and_port
from flux.net.urls import is_loopback
from flux.settings.config_file import oauth_url_problem
from flux_exchange.deployment import Deployment
from flux_exchange.principals import NAME, NAME_RULE


def checked(deployment: Deployment) -> Deployment:
    """Its `url` is then spelled as a browser spells an origin."""
    host, _ = host_and_port(deployment.bind)
    if not is_loopback(host):
        if deployment.issuer is None:
            raise ConfigurationError(f"--dev serves only loopback, and {host} is not on it")
        if not deployment.url:
            raise ConfigurationError(f"{host} is not on loopback, so it needs --public-url")
    for tenant in (deployment.tenant, *deployment.members.values()):
        if tenant is not None and not NAME.fullmatch(tenant):
            raise ConfigurationError(f"a tenant is {NAME_RULE}, not '{tenant}'")
    if deployment.issuer and not deployment.tenant:
        if not deployment.members:
            raise ConfigurationError("nobody could sign in: give --tenant or --member")
        if strays := deployment.operators - deployment.members.keys():
            raise ConfigurationError(f"the operator {min(strays)} is in no tenant; add a --member")
    return replace(deployment, url=_origin(deployment.url)) if deployment.url else deployment


def _origin(url: str) -> str:
    if problem := oauth_url_problem(url):
        raise ConfigurationError(f"--public-url {problem}")
    parts = urlsplit(url.lower())
    if parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc:
        raise ConfigurationError("--public-url must be a bare origin, with no path or user")
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.removesuffix(usual_port)}"
