"""A project's `.mcp.json`, whose servers are plugins once the user trusts its very text."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from flux.exceptions import ConfigurationError, UserError
from flux.loop.mcp_names import plugin_name
from flux.models.credentials import url_problem
from flux.regexes import lazy_regex
from flux.settings.config_file import Plugin, oauth_url_problem
from flux.settings.file_io import read_text
from flux.system.environment import EXCHANGE_TOKEN
from flux.values import excerpt

MCP_FILE = ".mcp.json"
_VARIABLE = lazy_regex(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_CREDENTIAL = lazy_regex(r"(?i)key|token|secret|passw|auth|cookie")
_FOLDER_VARIABLE = lazy_regex(r"^\$\{[^}]*\}/")
"""As in `"KEY_FILE": "${DATA}/key.json"`, where the variable is no secret."""
_NEVER_SECRET = ("HOME", "PATH", "PWD", "USER")


class JsonPlugin(Plugin):
    """A server of `.mcp.json`. Its `${VAR}`s stay as written until it is started."""

    values: dict[str, str] = field(default_factory=dict)
    """The variables that its command is given, or the headers that its URL is sent."""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server has either a command or a url")

    @property
    def variables(self) -> list[str]:
        return _variables_in([self.url, *self.command, *self.values.values()])

    @property
    def credentials(self) -> list[str]:
        """The variables that fill a header or a variable whose name suggests a secret."""
        texts = (text for key, text in self.values.items() if _CREDENTIAL.search(key))
        names = _variables_in(_FOLDER_VARIABLE.sub("", text) for text in texts)
        return [name for name in names if name not in _NEVER_SECRET]

    @property
    def extras(self) -> dict[str, str]:
        return self.values

    def expanded(self, environ: Mapping[str, str]) -> Plugin:
        def value_of(found: re.Match[str]) -> str:
            name, default = found.groups()
            if name == EXCHANGE_TOKEN:
                raise ConfigurationError(f"{MCP_FILE}: no server is given {name}")
            if name not in environ and default is None:
                raise ConfigurationError(f"{MCP_FILE} needs the variable {name}, which is not set")
            return environ.get(name) or default or ""

        url = _VARIABLE.sub(value_of, self.url)
        values = {key: _VARIABLE.sub(value_of, text) for key, text in self.values.items()}
        if self.url:
            if problem := (oauth_url_problem if values else url_problem)(url):
                raise ConfigurationError(f"{MCP_FILE}: url {problem}")
            values = {key.lower(): text.strip() for key, text in values.items()}
            for key, text in values.items():
                if not (re.fullmatch("[!-9;-~]+", key) and re.fullmatch("[ -~]*", text)):
                    raise ConfigurationError(f"{MCP_FILE}: the header {excerpt(key)} is not valid")
        command = [_VARIABLE.sub(value_of, word) for word in self.command]
        return replace(self, url=url, command=command, values=values)


class McpFile(Struct, frozen=True):
    text: str = ""
    plugins: dict[str, JsonPlugin] = {}
    problems: list[str] = []
    """Why a server, or the whole file, is left out. Another tool's file must not stop Flux."""

    @property
    def widenings(self) -> list[str]:
        """What its servers would do, in words."""
        return [
            f"{'connect to' if plugin.url else 'run, outside the sandbox,'} {plugin.server}"
            f" as the plugin {name}"
            + "".join(f", giving it {variable}" for variable in plugin.variables)
            + "".join(f", with {key}={text}" for key, text in plugin.values.items())
            for name, plugin in self.plugins.items()
        ]


class _Server(Struct):
    type: str = "stdio"
    command: str = ""
    args: list[str | int] = []
    env: dict[str, str | int | bool] = {}
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False


def read_mcp_file(workspace: Path) -> McpFile:
    if not (file := workspace / MCP_FILE).is_file():
        return McpFile()
    try:
        whole = json.loads(text := read_text(file))
    except (UserError, ValueError, RecursionError) as error:
        return McpFile(problems=[f"{MCP_FILE} is left out: {error}"])
    servers = whole.get("mcpServers", whole) if isinstance(whole, dict) else None
    if not isinstance(servers, dict):
        return McpFile(problems=[f'{MCP_FILE} is left out: expected {{"mcpServers": {{…}}}}'])
    plugins, problems = {}, []
    for key, entry in servers.items():
        try:
            if (name := plugin_name(key)) in plugins:
                raise ValueError(f"another server is called {name} too")
            if not (server := msgspec.convert(entry, _Server)).disabled:
                plugins[name] = _plugin(server)
        except (ValueError, msgspec.ValidationError) as error:
            problems.append(f"{MCP_FILE}: {excerpt(key)} is left out: {error}")
    return McpFile(text, plugins, problems)


def _plugin(server: _Server) -> JsonPlugin:
    if server.type.lower() not in ("stdio", "http", "streamable-http", "streamablehttp"):
        raise ValueError(f"its type is {excerpt(server.type)}, and Flux speaks stdio and http")
    command = [server.command, *map(str, server.args)] if server.command else []
    env = {key: v if isinstance(v, str) else json.dumps(v) for key, v in server.env.items()}
    return JsonPlugin(command=command, url=server.url, values=env if command else server.headers)


def _variables_in(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(found[1] for text in texts for found in _VARIABLE.finditer(text)))
