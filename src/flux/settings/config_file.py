"""The shape of a `config.toml`: reading one, and editing the user's."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, get_args
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import fields

from flux.envelope.modes import MODES, Mode
from flux.envelope.rules import Rule
from flux.exceptions import ConfigurationError, InvalidValue
from flux.models.catalog import ALIASES, MOCK, VENDORS, Vendor, Wire
from flux.models.credentials import url_problem
from flux.models.prices import Price
from flux.regexes import lazy_regex
from flux.settings.file_io import read_text, replace_text
from flux.values import Json, parse_toml, suggestion

_PREFIX = lazy_regex(r"[a-z][a-z0-9_-]*")
_PLUGIN = lazy_regex(r"[a-z][a-z0-9_]*(-[a-z0-9_]+)*")
_WIRES: dict[str, Wire] = {
    "anthropic": "anthropic",
    "openai": "openai",
    "openai-responses": "responses",
}
_TERMS = {
    "`$.": "`",
    " | null": "",
    "`str`": "`string`",
    "`int`": "`integer`",
    "`object`": "`table`",
}


class Lists(Struct):
    allow: list[str] = []
    ask: list[str] = []
    deny: list[str] = []


class Permissions(Lists):
    callers: dict[str, Lists] = {}
    workspaces: dict[str, Lists] = {}


class _Process(Struct):
    env: list[str] = []

    def __post_init__(self) -> None:
        for name in self.env:
            if not name.isidentifier():
                raise ValueError(f"'{name}' is not the name of a variable")


class _Sandbox(Struct):
    always: bool = False
    network: bool | None = None
    writable: list[str] = []
    hosts: list[str] = []
    outside: list[str] = []

    def __post_init__(self) -> None:
        if not all(command.strip() for command in self.outside):
            raise ValueError("each entry of outside must name a program")
        _check_hosts([re.sub(r"^(\[.*\]|[^:]*):[0-9]{1,5}$", r"\1", host) for host in self.hosts])
        for path in self.writable:
            if "$" in path:
                raise ValueError(f"variables are not expanded in '{path}'; write ~ for your home")


class _PrivateNet(Struct):
    web: list[str] = []

    def __post_init__(self) -> None:
        _check_hosts(self.web)


class _Web(Struct):
    secrets: dict[str, list[str]] = {}

    def __post_init__(self) -> None:
        _check_hosts([host for hosts in self.secrets.values() for host in hosts])


class OwnProvider(Struct):
    wire: str
    base_url: str
    key_variable: str | None = None

    def __post_init__(self) -> None:
        if self.wire not in _WIRES:
            raise ValueError(f"wire is '{self.wire}', and must be one of {', '.join(_WIRES)}")
        if problem := url_problem(self.base_url):
            raise ValueError(f"base_url {problem}")
        _check_variable("key_variable", self.key_variable)

    @property
    def vendor(self) -> Vendor:
        return Vendor(_WIRES[self.wire], None, self.base_url, self.key_variable)


class OAuthClient(Struct):
    client_id: Annotated[str, Meta(min_length=1)]
    issuer: str = ""
    authorize_url: str = ""
    token_url: str = ""
    scopes: list[str] = []
    redirect_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    client_secret_variable: str | None = None

    def __post_init__(self) -> None:
        given = [key for key in ("issuer", "authorize_url", "token_url") if getattr(self, key)]
        if given not in (["issuer"], ["authorize_url", "token_url"]):
            raise ValueError("give either issuer, or both authorize_url and token_url")
        for key in given:
            if problem := oauth_url_problem(getattr(self, key)):
                raise ValueError(f"{key} {problem}")
        _check_variable("client_secret_variable", self.client_secret_variable)


class Plugin(Struct, omit_defaults=True):
    """An MCP server. `env` names the variables that its command is given.

    With `workspace`, a user's command starts in the workspace, as a project's always does.
    """

    command: list[str] = []
    env: list[str] = []
    workspace: bool = False
    url: str = ""
    token_variable: str | None = None
    timeout_secs: Annotated[float, Meta(gt=0, le=3600)] = 60

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("a plugin has either a command or a url")
        if (self.url and (self.env or self.workspace)) or (self.command and self.token_variable):
            raise ValueError("env and workspace go with a command, and token_variable with a url")
        for name in self.env:
            _check_variable("each entry of env", name)
        _check_variable("token_variable", self.token_variable)
        check = oauth_url_problem if self.token_variable else url_problem
        if self.url and (problem := check(self.url)):
            raise ValueError(f"url {problem}")

    @property
    def server(self) -> str:
        return self.url or shlex.join(self.command)

    @property
    def variables(self) -> list[str]:
        return [self.token_variable] if self.token_variable else self.env

    @property
    def extras(self) -> dict[str, str]:
        """Variables for its command or headers for its URL. A config file gives none."""
        return {}

    @property
    def is_stored(self) -> bool:
        """Whether its list of tools is kept between processes. An editor's is not."""
        return True

    def expanded(self, environ: Mapping[str, str]) -> "Plugin":
        """The server as it is started. Raises `ConfigurationError` if a variable is missing."""
        return self


class ConfigFile(Struct):
    model: str | None = None
    mode: str | None = None
    enable_shell: bool | None = None
    secrets: list[str] = []
    secret_files: list[str] | None = None
    permissions: Permissions = field(default_factory=Permissions)
    process: _Process = field(default_factory=_Process)
    sandbox: _Sandbox = field(default_factory=_Sandbox)
    private_net: _PrivateNet = field(default_factory=_PrivateNet)
    web: _Web = field(default_factory=_Web)
    providers: dict[str, OwnProvider] = {}
    oauth: dict[str, OAuthClient] = {}
    prices: dict[str, Price] = {}
    context_windows: dict[str, Annotated[int, Meta(ge=2000)]] = {}
    max_output_tokens: dict[str, Annotated[int, Meta(ge=1)]] = {}
    plugins: dict[str, Plugin] = {}

    def __post_init__(self) -> None:
        if self.mode is not None and self.permission_mode is None:
            raise ValueError(f"mode is '{self.mode}', and must be one of {', '.join(MODES)}")
        for name in self.plugins:
            if len(name) > 32 or not _PLUGIN.fullmatch(name):
                raise ValueError(
                    f"[plugins.{name}] needs a name such as my-tracker: a-z, then up to 31 of"
                    " a-z, 0-9, _ and inner hyphens"
                )
        for name in self.providers:
            if name in (*VENDORS, *ALIASES, MOCK):
                raise ValueError(f"[providers.{name}] takes a built-in name; choose another")
            if not _PREFIX.fullmatch(name):
                raise ValueError(f"[providers.{name}] needs a name of a-z, then a-z, 0-9, - or _")
        known = [prefix for prefix, vendor in VENDORS.items() if vendor.oauth]
        for name in self.oauth:
            if name not in known:
                raise ValueError(f"[oauth.{name}]: only {' and '.join(known)} use OAuth")

    @property
    def permission_mode(self) -> Mode | None:
        return next((mode for mode in MODES if mode == (self.mode or "").strip().lower()), None)


def oauth_url_problem(url: str) -> str | None:
    if problem := url_problem(url):
        return problem
    parts = urlsplit(url)
    if parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        return "must use https://, unless it is on loopback"
    return None


def read_config(file: Path) -> tuple[ConfigFile, str]:
    """What the file says, and the very text that says it. No file says nothing."""
    if not file.exists():
        return ConfigFile(), ""
    if not file.is_file():
        raise ConfigurationError(f"{file} is not a file")
    text = read_text(file)
    return parse_config(text, str(file)), text


def parse_config(text: str, file: str) -> ConfigFile:
    try:
        return msgspec.convert(_known_keys(parse_toml(text), ConfigFile, ""), ConfigFile)
    except (ValueError, msgspec.ValidationError, KeyError) as error:
        problem = error.args[0]
        for python, toml in _TERMS.items():
            problem = problem.replace(python, toml)
        raise ConfigurationError(f"{file}: {problem}") from None


def save_rules(home: Path, workspace: Path, rules: Sequence[Rule]) -> None:
    """Add allow rules for this workspace to the user's file, keeping its comments and layout."""
    import tomlkit

    file = (home / "config.toml").resolve()
    document = tomlkit.parse(read_text(file) if file.exists() else "")
    table: Json = document
    for key in ("permissions", "workspaces"):
        table = table.setdefault(_spelling(table, key), _table_within(table, implied=True))
    table = table.setdefault(str(workspace), _table_within(table, implied=False))
    table.setdefault(_spelling(table, "allow"), []).extend(map(str, rules))
    replace_text(file, tomlkit.dumps(document))


def save_plugin(home: Path, name: str, plugin: Plugin | None) -> None:
    """Put a plugin in the user's file, or with None take it out, keeping the file's comments."""
    import tomlkit

    file = (home / "config.toml").resolve()
    document = tomlkit.parse(read_text(file) if file.exists() else "")
    table = document.setdefault(_spelling(document, "plugins"), tomlkit.table(is_super_table=True))
    if plugin:
        entry = table.setdefault(name, _table_within(table, implied=False))
        wanted = msgspec.to_builtins(plugin)
        for key in entry.keys() - wanted.keys():
            del entry[key]
        entry.update(wanted)
        text = tomlkit.dumps(document)
    else:
        text = _without(document, table, name)
    replace_text(file, text)


def _without(document: Json, table: Json, key: str) -> str:
    """To tomlkit, the comments above a heading belong to the table before it. They stay."""
    from difflib import ndiff

    before = document.as_string().splitlines(keepends=True)
    del table[key]
    changes = ndiff(before, document.as_string().splitlines(keepends=True))
    return "".join(
        line[2:]
        for line in changes
        if line[0] in " +" or (line[0] == "-" and line[2:].lstrip().startswith("#"))
    )


def _spelling(table: Json, key: str) -> str:
    return next((str(name) for name in table if name.lower() == key), key)


def _table_within(parent: Json, *, implied: bool) -> Json:
    import tomlkit.items

    if isinstance(parent, tomlkit.items.InlineTable):
        return tomlkit.inline_table()
    return tomlkit.table(is_super_table=implied)


def _check_variable(key: str, name: str | None) -> None:
    # The value is not shown: it may be the secret itself, written here by mistake.
    if name is not None and not name.isidentifier():
        raise ValueError(f"{key} must be the name of an environment variable")


def _check_hosts(entries: Sequence[str]) -> None:
    for entry in entries:
        from flux.net.urls import check_entry

        try:
            check_entry(entry)
        except InvalidValue as error:
            raise ValueError(f"'{entry}' will not do: {error}") from None


def _known_keys(table: Json, shape: Json, path: str) -> Json:
    """The table with its keys in lower case. Raises `KeyError` for one that `shape` lacks."""
    if getattr(shape, "__origin__", None) is int:
        try:
            return msgspec.convert(table, shape)
        except msgspec.ValidationError as error:  # Its own path would not name a free key.
            raise ValueError(f"{error} - at `{path.removesuffix('.')}`") from None
    if not isinstance(table, dict):
        return table
    if getattr(shape, "__origin__", None) is dict:
        _, inner = get_args(shape)
        return {key: _known_keys(value, inner, f"{path}{key}.") for key, value in table.items()}
    if not (isinstance(shape, type) and issubclass(shape, Struct)):
        return table
    shapes, known = {each.name: each.type for each in fields(shape)}, {}
    for key, value in table.items():
        name = key.lower()
        if name not in shapes:
            hint = suggestion(name, shapes) or f"; the keys here are {', '.join(shapes)}"
            raise KeyError(f"unknown key '{path}{key}'{hint}")
        if name in known:
            raise KeyError(f"'{path}{name}' is given twice, in different letter case")
        known[name] = _known_keys(value, shapes[name], f"{path}{name}.")
    return known
