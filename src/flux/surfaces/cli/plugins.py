"""`flux plugin`. A server enters the user's config only once it has answered."""

import asyncio
import os
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import replace

from flux.auth.accounts import Accounts
from flux.auth.keyring import Keyring
from flux.exceptions import ConfigurationError, UserError
from flux.integrations.mcp import LoginRequired
from flux.integrations.mcp.plugins import Listing, Plugins
from flux.present.terminal import err, one_line, out, out_json, out_table
from flux.settings.config import PROJECT_FILE, Config, default_config
from flux.settings.config_file import ConfigFile, Plugin, read_config, save_plugin
from flux.surfaces.cli.options import CliContext, context_options, json_flag
from flux.values import count, suggestion

if TYPE_CHECKING:
    from flux.integrations.mcp.oauth import PluginLogin


def plugins_of(context: CliContext, config: Config) -> Plugins:
    return Plugins(config, os.environ, Accounts(config, os.environ).secrets, str(context.workspace))


def state_of(name: str, listing: Listing | None) -> str:
    if listing is None:
        return "not asked for its tools yet"
    if listing.failure:
        return f"{listing.failure}; to try again: flux plugin refresh {name}"
    left_out = f", {len(listing.left_out)} left out" if listing.left_out else ""
    return count(len(listing.tools), "tool") + left_out


@click.group()
def plugin() -> None:
    """Use the tools of MCP servers."""


@plugin.command()
@click.argument("name")
@click.argument("command", nargs=-1, metavar="[-- COMMAND…]")
@click.option("--env", multiple=True, metavar="VARIABLE", help="Pass this on to the command.")
@click.option("--in-workspace", is_flag=True, help="Start the command in the workspace.")
@click.option("--url", metavar="URL", help="Reach it over streamable HTTP.")
@click.option("--token-variable", metavar="VARIABLE", help="Where the URL's bearer token is.")
@click.option("--timeout-secs", type=float, metavar="N", help="Wait this long; 60 by default.")
@context_options
def add(
    context: CliContext, name: str, command: tuple[str, ...], in_workspace: bool, **options: object
) -> None:
    """Connect to a server, accept its tools, and put it in your config."""
    if command and "/" in command[0]:  # It will be started from other workspaces too.
        command = (os.path.abspath(command[0]), *command[1:])
    if not in_workspace:
        command = (*command[:1], *map(_anchored, command[1:]))
    try:
        keys = {key: value for key, value in options.items() if value is not None}
        given = {"plugins": {name: {"command": command, "workspace": in_workspace, **keys}}}
        new = msgspec.convert(given, ConfigFile).plugins[name]
    except msgspec.ValidationError as error:
        raise UserError(str(error).replace("$.plugins[...]", name)) from None
    config = context.config()
    if name in config.project_plugins:
        raise UserError(f"{PROJECT_FILE} has a plugin called {name}; choose another name")
    tokens = (*config.key_variables, *filter(None, [new.token_variable]))
    alone = replace(config, plugins={name: new}, key_variables=tokens)
    plugins = plugins_of(context, alone)
    try:
        _refresh(plugins, name)
    except LoginRequired:
        asyncio.run(_login_of(plugins, name).check_offered())
        out(f"{name}: added, and needs a login; run `flux plugin login {name}`")
    save_plugin(context.home, name, new)
    old = config.plugins.get(name, new)
    if (old.server, old.variables, old.workspace) != (new.server, new.variables, new.workspace):
        _forget(context, name, old)


@plugin.command()
@click.argument("name")
@context_options
def refresh(context: CliContext, name: str) -> None:
    """Accept the tools that a server offers now."""
    config = context.config()
    _check_known(name, config.plugins, "no plugin")
    _refresh(plugins_of(context, config), name)


@plugin.command()
@click.argument("name")
@click.option("--scope", multiple=True, metavar="SCOPE", help="Ask for this scope as well.")
@click.option("--no-browser", is_flag=True, help="Log in elsewhere, and paste the address back.")
@context_options
def login(context: CliContext, name: str, scope: tuple[str, ...], no_browser: bool) -> None:
    """Log in to a remote server with OAuth."""
    from flux.surfaces.cli.auth import open_consent_page, read_hidden, show_consent_page

    config = context.config()
    _check_known(name, config.plugins, "no plugin")
    plugins = plugins_of(context, config)
    show = show_consent_page if no_browser else open_consent_page
    paste = partial(read_hidden, "address of the last page") if no_browser else None
    scopes = " ".join(scope).split()
    asyncio.run(_login_of(plugins, name).log_in(scopes, show, paste))
    out(f"Logged in to {name}.")
    if not (plugins.listing(name) or Listing()).tools:  # A later login accepts no changed tool.
        _refresh(plugins, name)


@plugin.command()
@click.argument("name")
@context_options
def logout(context: CliContext, name: str) -> None:
    """Delete a server's OAuth tokens, and ask their issuer to revoke them."""
    config = context.config()
    _check_known(name, config.plugins, "no plugin")
    is_revoked = asyncio.run(_login_of(plugins_of(context, config), name).log_out())
    out(f"Logged out of {name}. {'Its tokens are' if is_revoked else 'No token was'} revoked.")


@plugin.command("list")
@json_flag
@context_options
def list_plugins(context: CliContext, as_json: bool) -> None:
    """List the plugins, without starting any."""
    config = context.config()
    plugins = plugins_of(context, config)
    entries = [
        {
            "name": name,
            "origin": "project" if name in config.project_plugins else "user",
            "server": each.server,
            "state": state_of(name, plugins.listing(name)),
        }
        for name, each in config.plugins.items()
    ]
    if as_json:
        out_json(entries)
    elif entries:
        out_table(("NAME", "FROM", "SERVER", "STATE"), [tuple(e.values()) for e in entries])
    else:
        out("There are no plugins. To add one: flux plugin add NAME -- COMMAND…")


@plugin.command()
@click.argument("name")
@context_options
def remove(context: CliContext, name: str) -> None:
    """Take a plugin out of your config."""
    own = read_config(context.home / "config.toml")[0].plugins
    _check_known(name, own, "your config has no plugin")
    save_plugin(context.home, name, None)
    with suppress(ConfigurationError):  # One with a built-in's name never had a list.
        _forget(context, name, own[name])
    out(f"Removed {name}.")


def _anchored(argument: str) -> str:
    """A path keeps its meaning in another folder. A bare word may be a module or a subcommand."""
    is_path = ("/" in argument or "." in argument) and os.path.exists(argument)
    return os.path.abspath(argument) if is_path and not os.path.isabs(argument) else argument


def _forget(context: CliContext, name: str, old: Plugin) -> None:
    config = replace(default_config(), plugins={name: old}, home=context.home)
    plugins_of(context, config).forget(name)
    asyncio.run(Keyring(context.home).forget_plugin(name, old.url))


def _login_of(plugins: Plugins, name: str) -> "PluginLogin":
    if found := plugins.login(name):
        return found
    raise UserError(
        f"the plugin {name} has no login: OAuth is for a url without a token of its own"
    )


def _check_known(name: str, known: dict[str, Plugin], words: str) -> None:
    if name not in known:
        raise UserError(f"{words} '{name}'{suggestion(name, known)}")


def _refresh(plugins: Plugins, name: str) -> None:
    async def ask() -> Listing:
        async with aclosing(plugins):
            return await plugins.refresh(name)

    before = (plugins.listing(name) or Listing()).tools
    listing = asyncio.run(ask())
    out(f"{name}: {state_of(name, listing)}")
    for legal, tool in listing.tools.items():
        if tool != before.get(legal):
            change = "changed" if legal in before else "new"
            out(f"  {change:<8}{name}.{legal}  {one_line(tool.description)}".rstrip())
    for legal in sorted(before.keys() - listing.tools.keys()):
        out(f"  {'gone':<8}{name}.{legal}")
    for reason in listing.left_out:
        err(f"warning: left out {reason}", "yellow")
