"""`flux auth`. No command here shows a secret, or takes one as an argument."""

import asyncio
import os
import sys
from contextlib import aclosing

import click
from msgspec import Struct
from msgspec.structs import astuple

from flux.auth.keyring import Keyring, Login, Stored
from flux.auth.oauth import TokenClient, is_due
from flux.exceptions import UserError
from flux.models.catalog import VENDORS, Vendor
from flux.models.credentials import check_key
from flux.net.http_transport import HttpTransport
from flux.present.terminal import err, open_browser, out, out_json, out_table
from flux.settings.config_file import OAuthClient
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.values import suggestion

_LONGEST_INPUT = 16 * 1024


class _Status(Struct):
    provider: str
    source: str
    detail: str


@click.group()
def auth() -> None:
    """Log in to providers, and see where each one's credential comes from."""


@auth.command(context_settings={"allow_extra_args": True})
@click.argument("provider")
@click.option("--no-browser", is_flag=True, help="Log in elsewhere, and paste the address back.")
@context_options
def login(context: CliContext, provider: str, no_browser: bool) -> None:
    """Log in with OAuth, or store an API key from a hidden prompt or stdin."""
    if click.get_current_context().args:  # Click's own error would quote it.
        raise UserError("a key is never an argument; give it at the prompt, or on stdin")
    config, keyring = context.config(), Keyring(context.home)
    vendor = _vendor(provider, config.vendors)
    keyring.read()  # A file that will be refused should not cost the user a login first.
    if vendor.oauth:
        if provider not in config.oauth:
            raise UserError(_no_client(provider, vendor, context))
        asyncio.run(_log_in(keyring, provider, config.oauth[provider], no_browser))
        out(f"Logged in to {provider}.")
    elif variable := vendor.key_variable:
        _check_owner(provider, variable)
        key = read_hidden(f"API key for {provider}")
        check_key(key, "the key")
        asyncio.run(keyring.store_key(variable, key))
        out(f"The key for {provider} is stored in {keyring.file}.")
        if os.environ.get(variable):
            err(f"warning: {variable} is set, and is used instead", "yellow")
    else:
        raise UserError(f"there is no login for {provider}: {_keyless(vendor)}")


@auth.command()
@json_flag
@context_options
def status(context: CliContext, as_json: bool) -> None:
    """Say which credential each provider would use. Nothing is sent."""
    stored = Keyring(context.home).read()
    rows = [_status(prefix, vendor, stored) for prefix, vendor in context.config().vendors.items()]
    if as_json:
        out_json(rows)
    else:
        out_table(("PROVIDER", "SOURCE", "DETAIL"), [*map(astuple, rows)])


@auth.command()
@click.argument("provider")
@context_options
def logout(context: CliContext, provider: str) -> None:
    """Forget a stored key or login. This does not revoke it at the vendor."""
    vendor = _vendor(provider, context.config().vendors)
    if not vendor.oauth and vendor.key_variable:
        _check_owner(provider, vendor.key_variable)
    forgotten = asyncio.run(_forget(Keyring(context.home), provider, vendor))
    out(f"Logged out of {provider}." if forgotten else f"Nothing is stored for {provider}.")
    if vendor.key_variable and os.environ.get(vendor.key_variable):
        err(f"warning: {vendor.key_variable} is still set", "yellow")
    elif vendor.key_variable in Keyring(context.home).read().keys:
        owner = _owner(vendor.key_variable)
        err(f"warning: it still uses the stored key of {owner}; log out of that too", "yellow")


def _vendor(provider: str, vendors: dict[str, Vendor]) -> Vendor:
    if provider not in vendors:
        # What was typed is not repeated: it may be a key.
        hint = suggestion(provider, vendors)
        raise UserError(f"unknown provider: the providers are {', '.join(vendors)}{hint}")
    return vendors[provider]


def _owner(variable: str | None) -> str | None:
    """The built-in prefix whose key that variable holds."""
    return next((p for p, v in VENDORS.items() if v.key_variable == variable and not v.oauth), None)


def _check_owner(provider: str, variable: str) -> None:
    if (owner := _owner(variable)) not in (None, provider):
        raise UserError(
            f"{provider} uses {variable}, which is the key of {owner}; name that instead"
        )


def _no_client(provider: str, vendor: Vendor, context: CliContext) -> str:
    keyed = next(
        prefix
        for prefix, other in VENDORS.items()
        if other.url_variable == vendor.url_variable and not other.oauth
    )
    return (
        f"{provider} needs an OAuth client that its vendor has issued to you: set client_id and"
        f" issuer under [oauth.{provider}] in {context.home / 'config.toml'}. To use an API key"
        f" instead, run `flux auth login {keyed}`"
    )


def read_hidden(what: str) -> str:
    if sys.stdin and sys.stdin.isatty():
        return str(click.prompt(what, hide_input=True, err=True)).strip()
    line = sys.stdin.buffer.readline(_LONGEST_INPUT + 1) if sys.stdin else b""
    if len(line) > _LONGEST_INPUT:
        raise UserError("the line on stdin is longer than 16 KiB")
    if not line.strip():
        raise UserError(f"stdin is empty; expected the {what}")
    return line.decode(errors="replace").strip()


async def _log_in(keyring: Keyring, provider: str, client: OAuthClient, no_browser: bool) -> None:
    from flux.auth.oauth_login import begin

    async with aclosing(HttpTransport()) as transport:
        tokens = TokenClient(provider, os.environ, transport)
        tokens.client_secret(client.client_secret_variable)
        attempt = await begin(client, os.environ)
        if no_browser:
            show_consent_page(attempt.url)
            address = read_hidden("address of the last page")
        else:
            address = await attempt.listen(open_consent_page)
        login = await attempt.finish(address, tokens)
    async with keyring.editing() as stored:
        stored.logins[provider] = login


def show_consent_page(url: str) -> None:
    err(f"Log in here. The last page will not load; paste its address.\n{url}")


def open_consent_page(url: str) -> None:
    err(f"Log in here. With no browser on this machine, use --no-browser.\n{url}")
    open_browser(url)


async def _forget(keyring: Keyring, provider: str, vendor: Vendor) -> bool:
    if not vendor.oauth:
        return await keyring.forget_key(vendor.key_variable or "")
    async with keyring.editing() as stored:
        return stored.logins.pop(provider, None) is not None


def _status(prefix: str, vendor: Vendor, stored: Stored) -> _Status:
    variable = vendor.key_variable
    if prefix in stored.logins:
        return _Status(prefix, "oauth", _freshness(prefix, stored.logins[prefix]))
    if variable and os.environ.get(variable):
        return _Status(prefix, "environment", variable)
    if variable in stored.keys:
        return _Status(prefix, "file", f"stored in place of {variable}")
    if variable or vendor.oauth:
        instead = f", or set {variable}" if variable else ""
        return _Status(prefix, "missing", f"run `flux auth login {prefix}`{instead}")
    return _Status(prefix, "chain" if vendor.wire == "bedrock" else "none", _keyless(vendor))


def _freshness(prefix: str, login: Login) -> str:
    if not is_due(login):
        return "logged in"
    if login.refresh_token:
        return "logged in; the next call refreshes the token"
    return f"expired; run `flux auth login {prefix}`"


def _keyless(vendor: Vendor) -> str:
    return "it uses the AWS credential chain" if vendor.wire == "bedrock" else "it needs no key"
