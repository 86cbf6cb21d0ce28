"""The MCP servers that an editor gives a session, as plugins."""

import re
from collections.abc import Sequence

from acp import schema
from msgspec import field

from flux.settings.config_file import Plugin, oauth_url_problem

_LONGEST_NAME = 32


class EditorPlugin(Plugin):
    values: dict[str, str] = field(default_factory=dict)
    """The variables that its command is given, or the headers that its URL is sent."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.url and self.values and (problem := oauth_url_problem(self.url)):
            raise ValueError(f"url {problem}")

    @property
    def extras(self) -> dict[str, str]:
        return self.values

    @property
    def is_stored(self) -> bool:
        return False


def plugins_of(servers: Sequence[object]) -> tuple[dict[str, EditorPlugin], list[str]]:
    """The plugins, and why any server is left out.

    Each is named `editor-NAME`, so that the rules for a configured plugin do not cover it.
    """
    plugins, left_out = {}, []
    for server in servers:
        label = getattr(server, "name", "")
        name = "-".join(["editor", *re.findall("[a-z0-9]+", label.lower())])[:_LONGEST_NAME]
        try:
            if name in plugins:
                raise ValueError(f"another is called {name} too")
            plugins[name] = _plugin(server)
        except ValueError as error:
            left_out.append(f"The editor's MCP server {label} is left out: {error}.")
    return plugins, left_out


def _plugin(server: object) -> EditorPlugin:
    match server:
        case schema.McpServerStdio():
            values = {variable.name: variable.value for variable in server.env}
            return EditorPlugin([server.command, *server.args], values=values)
        case schema.HttpMcpServer():
            values = {header.name.lower(): header.value.strip() for header in server.headers}
            return EditorPlugin(url=server.url, values=values)
    raise ValueError("Flux speaks stdio and http")
