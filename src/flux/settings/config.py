"""The user's and the project's settings, joined. Until it is trusted, a project's only narrow."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import get_args

from msgspec import Struct, field

from flux.envelope.modes import MODES, Mode
from flux.envelope.policy import Policy
from flux.envelope.rules import Decision, Rule, parse_rule
from flux.envelope.settings import Settings
from flux.exceptions import ConfigurationError, RunError
from flux.models.catalog import ALIASES, MOCK, VENDORS, Vendor
from flux.models.prices import full_name
from flux.settings.config_file import (
    ConfigFile,
    Lists,
    OAuthClient,
    Permissions,
    Plugin,
    parse_config,
    read_config,
)
from flux.settings.enclosing import folders_above, seen_from
from flux.settings.mcp_json import MCP_FILE, JsonPlugin, read_mcp_file
from flux.settings.trust import is_trusted
from flux.system.base import System
from flux.system.commands import Sandbox
from flux.values import suggestion

PROJECT_FILE = ".flux/config.toml"
_SECRET_FILES = (".env", ".env.local")
"""Among the usual ones, which always count. Stored approvals hold a digest of this default."""
PROMPT_HISTORY = "history.json"
"""The file in the Flux home with what was typed in the REPL and the TUI."""


class Config(Struct, frozen=True):
    """`secrets` names environment variables. `untrusted` is what the project asks for in vain."""

    policy: Policy
    settings: Settings = Settings()
    model: str | None = None
    enable_shell: bool = False
    secrets: tuple[str, ...] = ()
    untrusted: tuple[str, ...] = ()
    vendors: dict[str, Vendor] = field(default_factory=VENDORS.copy)
    oauth: dict[str, OAuthClient] = {}
    key_variables: tuple[str, ...] = ()
    """Those that either file names as holding a credential, trusted or not."""
    plugins: dict[str, Plugin] = {}
    project_plugins: tuple[str, ...] = ()
    """The names of those that the project's file defines."""
    warnings: tuple[str, ...] = ()
    """Why servers of the project's `.mcp.json` are left out."""
    home: Path | None = None
    """Where credentials are stored. With none, only the environment has any."""


def flux_home(environ: Mapping[str, str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(environ.get("FLUX_HOME") or "~/.flux")))


def os_user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid-{os.getuid()}"


@cache
def default_config() -> Config:
    """That of a host which reads no file."""
    return Config(Policy(secret_files=_secret_files(_SECRET_FILES, "")))


def read_project(home: Path, workspace: Path) -> tuple[ConfigFile, str]:
    """In the home folder the two files are one, and it is the user's."""
    file = workspace / PROJECT_FILE
    return (ConfigFile(), "") if file == home / "config.toml" else read_config(file)


def load_config(home: Path, workspace: Path) -> Config:
    user, _ = read_config(home / "config.toml")
    project, text = read_project(home, workspace)
    if project.oauth:
        raise ConfigurationError(
            f"{PROJECT_FILE}: [oauth] is yours, not a project's; move it to {home / 'config.toml'}"
        )
    wider = widenings(project, workspace)
    trusted = not wider or is_trusted(home, workspace, text)
    # Whatever widens is read from `granting`, and whatever narrows from both files.
    granting = (user, project) if trusted else (user,)
    rules = [
        *rules_in(user.permissions, str(home / "config.toml"), workspace),
        *(
            rule
            for rule in rules_in(project.permissions, PROJECT_FILE, workspace)
            if trusted or rule.decision != "allow"
        ),
        *_rules_from_above(home, workspace),
    ]
    patterns = _SECRET_FILES if user.secret_files is None else user.secret_files
    secret_files = _secret_files((*patterns, *(project.secret_files or ())), str(workspace))
    settings = _settings(granting, project)
    servers, warnings = _json_servers(home, workspace)
    own_plugins = {name: plugin for f in granting for name, plugin in f.plugins.items()}
    servers = {name: server for name, server in servers.items() if name not in own_plugins}
    credentials = (name for server in servers.values() for name in server.credentials)
    return Config(
        Policy(tuple(rules), secret_files, mode=_mode(user, project, trusted=trusted)),
        settings,
        model=granting[-1].model or user.model,
        enable_shell=any(f.enable_shell for f in granting) and project.enable_shell is not False,
        secrets=(*user.secrets, *project.secrets, *settings.web_secrets),
        untrusted=() if trusted else tuple(wider),
        vendors=VENDORS | {name: own.vendor for f in granting for name, own in f.providers.items()},
        oauth=user.oauth,
        key_variables=(*_key_variables(user), *_key_variables(project), *credentials),
        plugins={**own_plugins, **servers},
        project_plugins=(*(project.plugins if trusted else ()), *servers),
        warnings=tuple(warnings),
        home=home,
    )


async def remote_policy(policy: Policy, system: System, root: str) -> Policy:
    """The policy for a workspace on a remote system, narrowed by the project's file there."""
    try:
        data = await system.read((await system.resolve(PROJECT_FILE))[-1])
    except RunError:
        if await system.exists(PROJECT_FILE):
            raise
        data = b""
    origin = f"the remote {PROJECT_FILE}"
    project = parse_config(data.decode("utf-8-sig", errors="replace"), origin)
    theirs = (
        rule
        for rule in rules_in(project.permissions, origin, Path(root))
        if rule.decision != "allow"
    )
    secret_files = (
        *(rule.at(root) for rule in policy.secret_files),
        *_secret_files(project.secret_files or (), root),
    )
    mode = min(policy.mode, project.permission_mode or policy.mode, key=MODES.index)
    return Policy((*(rule.at(root) for rule in policy.rules), *theirs), secret_files, mode=mode)


def widenings(project: ConfigFile, workspace: Path) -> list[str]:
    """All in a project's file that would let more happen, in words."""
    rules = rules_in(project.permissions, PROJECT_FILE, workspace)
    switches = {
        f"use the model {project.model}": project.model,
        "start in auto mode": project.permission_mode == "auto",
        "enable the shell": project.enable_shell,
        "give the sandbox the network": project.sandbox.network,
    }
    return [
        *(f"allow {rule}" for rule in rules if rule.decision == "allow"),
        *(words for words, wanted in switches.items() if wanted),
        *(
            f"send {f'{own.key_variable} and ' if own.key_variable else ''}prompts"
            f" to {own.base_url}, as the provider {name}"
            for name, own in project.providers.items()
        ),
        *(
            f"{'connect to' if plugin.url else 'run, outside the sandbox,'} {plugin.server}"
            f" as the plugin {name}{''.join(f', giving it {v}' for v in plugin.variables)}"
            for name, plugin in project.plugins.items()
        ),
        *(f"set the price of {model}" for model in project.prices),
        *(f"set the context window of {model}" for model in project.context_windows),
        *(f"set the output limit of {model}" for model in project.max_output_tokens),
        *(f"pass {name} to processes" for name in project.process.env),
        *(f"let the sandbox write to {path}" for path in project.sandbox.writable),
        *(f"let the sandbox reach {host}" for host in project.sandbox.hosts),
        *(f"run {command} outside the sandbox" for command in project.sandbox.outside),
        *(f"reach the private host {host}" for host in project.private_net.web),
        *(f"send {name} to {', '.join(hosts)}" for name, hosts in project.web.secrets.items()),
    ]


def unmatched_limits(config: Config) -> Iterator[str]:
    """A message for each window or output limit whose key fits no model that `-m` can name."""
    settings, prefixes = config.settings, [*config.vendors, MOCK]
    tables = {"context_windows": settings.windows, "max_output_tokens": settings.output_limits}
    for table, limits in tables.items():
        for key in limits:
            prefix = full_name(key).partition("/")[0]
            if prefix not in prefixes:
                hint = suggestion(prefix, [*prefixes, *ALIASES]) or '; write "PROVIDER/MODEL"'
                yield f"'{key}' under [{table}] has no effect, as it names no provider{hint}"


def _json_servers(home: Path, workspace: Path) -> tuple[dict[str, JsonPlugin], list[str]]:
    """Those of `.mcp.json`, if it is trusted, and the warnings about it."""
    file = read_mcp_file(workspace)
    if file.plugins and not is_trusted(home, workspace / MCP_FILE, file.text):
        return {}, [f"until `flux trust`, the servers in {MCP_FILE} are left out"]
    return file.plugins, file.problems


def _mode(user: ConfigFile, project: ConfigFile, *, trusted: bool) -> Mode:
    """A project's mode counts if it is narrower, or if it is `auto` and was trusted as such."""
    own, wanted = user.permission_mode or "ask", project.permission_mode
    return "auto" if trusted and wanted == "auto" else min(own, wanted or own, key=MODES.index)


def _secret_files(patterns: Iterable[str], workspace: str) -> tuple[Rule, ...]:
    return tuple(
        parse_rule(f"read({pattern})", "ask", "secret_files", workspace=workspace)
        for pattern in patterns
    )


def _key_variables(file: ConfigFile) -> Iterator[str]:
    yield from filter(None, (own.key_variable for own in file.providers.values()))
    yield from filter(None, (client.client_secret_variable for client in file.oauth.values()))
    yield from filter(None, (plugin.token_variable for plugin in file.plugins.values()))


def _settings(granting: tuple[ConfigFile, ...], project: ConfigFile) -> Settings:
    network = any(f.sandbox.network for f in granting) and project.sandbox.network is not False
    web_secrets: dict[str, tuple[str, ...]] = {}
    for file in granting:
        for name, hosts in file.web.secrets.items():
            web_secrets[name] = (*web_secrets.get(name, ()), *hosts)
    return Settings(
        inherit=tuple(name for file in granting for name in file.process.env),
        sandbox=Sandbox(
            network,
            writable=tuple(path for file in granting for path in file.sandbox.writable),
            hosts=tuple(host for file in granting for host in file.sandbox.hosts),
        ),
        always_sandbox=granting[0].sandbox.always or project.sandbox.always,
        outside=tuple(command for file in granting for command in file.sandbox.outside),
        private_web=tuple(host for file in granting for host in file.private_net.web),
        web_secrets=web_secrets,
        windows={name: n for file in granting for name, n in file.context_windows.items()},
        output_limits={name: n for file in granting for name, n in file.max_output_tokens.items()},
        prices={model: price for file in granting for model, price in file.prices.items()},
    )


def _rules_from_above(home: Path, workspace: Path) -> Iterator[Rule]:
    """The projects around the workspace, in its repository, only narrow."""
    for folder in folders_above(workspace):
        project, _ = read_project(home, folder)
        for rule in rules_in(project.permissions, str(folder / PROJECT_FILE), folder):
            if rule.decision != "allow":
                yield from seen_from(workspace, rule)


def rules_in(permissions: Permissions, origin: str, workspace: Path) -> Iterator[Rule]:
    groups: list[tuple[str | None, Lists]] = [(None, permissions), *permissions.callers.items()]
    groups += [
        (None, lists)
        for path, lists in permissions.workspaces.items()
        if Path(path).expanduser().resolve() == workspace
    ]
    for caller, lists in groups:
        for decision in get_args(Decision):
            for text in getattr(lists, decision):
                yield parse_rule(text, decision, origin, caller=caller, workspace=str(workspace))
