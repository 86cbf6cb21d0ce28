"""MCP servers' tools as operations. Nothing that a server says about itself is authority.

The operations come from a stored list, so no server starts until a tool is called. A tool is
called only while the server still describes it as it did when that list was accepted.
"""

from __future__ import annotations

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from flux.auth.keyring import Keyring
from flux.built_in import WITH_SHELL
from flux.envelope.operation import Call, Operation, ValueWithNote
from flux.envelope.validation import check_schema
from flux.exceptions import ConfigurationError, InvalidValue, RunError, UserError
from flux.extras import from_extra
from flux.journal.records import MODEL_CALL
from flux.lang.grammar.statements import KEYWORDS
from flux.media import to_recorded
from flux.models.credentials import SHORTEST_SECRET
from flux.secrets.registry import Secrets
from flux.secrets.sources import register_environment, register_headers
from flux.settings.config import Config
from flux.settings.config_file import Plugin
from flux.settings.file_io import replace_text
from flux.values import Json, Object, digest, excerpt, to_json, to_text

if TYPE_CHECKING:
    from flux.integrations.mcp.client import Result, Server, Tool
    from flux.integrations.mcp.oauth import PluginLogin
    from flux.integrations.mcp.transports import Remarks

_LONGEST_NAME = 128
_LONGEST_DESCRIPTION = 2000
_LONGEST_SCHEMA = 32_000
_LONGEST_RESULT = 1_000_000
_LONGEST_REMARK = 500
_log = logging.getLogger("flux")


class Accepted(Struct, frozen=True):
    """A tool under the server's name for it."""

    name: str
    description: str
    schema: Object
    digest: str
    """Of all that the server said of it."""


class Listing(Struct, frozen=True):
    """A server's tools by their legal names, why others are left out, or why there are none."""

    tools: dict[str, Accepted] = {}
    left_out: list[str] = []
    failure: str | None = None


class Plugins:
    def __init__(
        self,
        config: Config,
        environ: Mapping[str, str],
        secrets: Secrets,
        workspace: str,
        hidden: Sequence[Path] = (),
    ) -> None:
        self._config, self._environ, self._secrets = config, environ, secrets
        self._workspace, self._hidden = workspace, hidden or list(filter(None, [config.home]))
        self._servers: dict[str, Server] = {}
        self._listings: dict[str, Listing] = {}
        self._offered: tuple[dict[str, Listing], dict[str, Operation]] = {}, {}
        self._reported: set[str] = set()
        self._given: dict[str, Plugins] = {}
        """The servers that programs gave in code, by a digest of their settings."""
        for name, plugin in config.plugins.items():
            _check_name(name)
            _register_values(secrets, plugin)

    def operations(self) -> dict[str, Operation]:
        """Those of the stored lists. It starts nothing, and gives the same until a list changes."""
        listings = {name: self.listing(name) or Listing() for name in self._config.plugins}
        if listings != self._offered[0]:
            self._offered = listings, self._operations_of(listings)
        return self._offered[1]

    def given(self, name: str, plugin: Plugin) -> Plugins:
        """A server that a program gives to an agent. It is closed with these, and offered apart."""
        key = digest([name, plugin])
        if key not in self._given:
            for variable in plugin.variables:
                if len(value := self._environ.get(variable, "").strip()) >= SHORTEST_SECRET:
                    self._secrets.register(variable, value)
            config = replace(self._config, plugins={name: plugin}, project_plugins=(), home=None)
            self._given[key] = Plugins(
                config, self._environ, self._secrets, self._workspace, self._hidden
            )
        return self._given[key]

    def listing(self, name: str) -> Listing | None:
        """None for a server that has not been asked yet."""
        if (file := self._file(name)) is None:
            return self._listings.get(name)
        try:
            return msgspec.json.decode(file.read_bytes(), type=Listing)
        except (OSError, msgspec.DecodeError):
            return None

    async def discover(self) -> None:
        """Ask the servers that have no stored list. One that fails is logged, and left out."""
        if names := [name for name in self._config.plugins if name not in self._reported]:
            await asyncio.gather(*map(self._discover, names))

    async def refresh(self, name: str) -> Listing:
        """Accept what the server offers now. If that fails, what is stored stays."""
        listing = self._accept(await self._server(name).tools())
        self._store(name, listing)
        return listing

    def login(self, name: str) -> PluginLogin | None:
        """None for a command, a URL with a token of its own, or a server given in code."""
        config, plugin = self._config, self._config.plugins[name].expanded(self._environ)
        has_token = plugin.token_variable or "authorization" in plugin.extras
        if not plugin.url or has_token or config.home is None:
            return None
        with from_extra("mcp", f"the plugin {name}", "the mcp package"):
            from flux.integrations.mcp.oauth import KeyringStore, PluginLogin

        store = KeyringStore(Keyring(config.home), name, plugin.url, self._secrets)
        grants = config.settings.private_web
        return PluginLogin(name, plugin.url, store, self._environ, grants, self._line)

    def forget(self, name: str) -> None:
        if file := self._file(name):
            file.unlink(missing_ok=True)

    async def aclose(self) -> None:
        for server in self._servers.values():
            await server.aclose()
        for given in self._given.values():
            await given.aclose()

    async def _discover(self, name: str) -> None:
        try:
            if (listing := self.listing(name)) is None:
                listing = await self.refresh(name)
                for reason in listing.left_out:
                    _log.warning("warning: the plugin %s: left out %s", name, reason)
            problem = listing.failure
        except RunError as error:
            # Stored, so that a server which hangs does not cost every command its timeout.
            self._store(name, Listing(failure=(problem := str(error))))
        except UserError as error:
            problem = str(error)
        if problem:
            self._reported.add(name)
            is_stored = self._config.plugins[name].is_stored
            how = f"flux plugin refresh {name}" if is_stored else "open a new session"
            _log.warning("warning: %s. Going on without it; to try again: %s", problem, how)

    def _operations_of(self, listings: Mapping[str, Listing]) -> dict[str, Operation]:
        return {
            f"{name}.{legal}": Operation(
                name=f"{name}.{legal}",
                description=tool.description,
                schema=tool.schema,
                perform=partial(self._call, name, tool),
                group=name,
                effects=frozenset({"network"} if plugin.url else {"network", "process"}),
                risk="medium",
                idempotency="non_idempotent",
                default="ask",
            )
            for name, plugin in self._config.plugins.items()
            for legal, tool in listings[name].tools.items()
        }

    async def _call(self, name: str, tool: Accepted, call: Call) -> Json | ValueWithNote:
        try:
            server = self._server(name)
        except ConfigurationError as error:
            raise RunError(str(error)) from None
        # Asked each time, since a server need not announce a change.
        now = [digest(each) for each in await server.tools() if each.name == tool.name]
        if now != [tool.digest]:
            fix = f"run `flux plugin refresh {name}`" if self._file(name) else "start a new host"
            raise InvalidValue(
                f"{call.operation.name} was not called: the server has"
                f" {'changed' if now else 'withdrawn'} it. To accept that, {fix}"
            )
        return self._value(call.operation.name, await server.call(tool.name, call.arguments))

    def _value(self, op: str, result: Result) -> Json | ValueWithNote:
        is_text = result.structured is None or (result.is_error and result.text)
        value = self._secrets.redact(result.text if is_text else result.structured)
        notes = [f"left out: {self._line(', '.join(result.others))}"] if result.others else []
        if len(text := to_text(value)) > _LONGEST_RESULT:
            value = text[:_LONGEST_RESULT]
            notes.append(f"cut to the first {_LONGEST_RESULT:,} of {len(text):,} characters")
        if result.is_error:
            # The tool may have done part of its work, so `retry` must not repeat it.
            raise InvalidValue(
                "; ".join([f"{op} failed: {to_text(value) or 'no reason given'}", *notes])
            )
        notes += (f"attached: {file}" for file in result.files)
        parts = to_recorded(result.files) or None
        return ValueWithNote(value, "; ".join(notes), parts) if notes else value

    def _server(self, name: str) -> Server:
        if name not in self._servers:
            with from_extra("mcp", f"the plugin {name}", "the mcp package"):
                from flux.integrations.mcp.client import Server
                from flux.integrations.mcp.confinement import ServerSandbox
                from flux.integrations.mcp.transports import over_http, over_stdio

            environ = self._environ
            plugin = self._config.plugins[name].expanded(environ)
            _register_values(self._secrets, plugin)
            if plugin.url:
                auth = login.auth if (login := self.login(name)) else None
                token = self._token(name)
                connect = partial(over_http, plugin.url, token, plugin.extras, auth, environ)
            else:
                root, sandbox = self._workspace, None
                if self._config.settings.always_sandbox:
                    sandbox = ServerSandbox(self._config, root, self._hidden, environ)
                connect = partial(over_stdio, plugin, self._folder(name), root, environ, sandbox)
            explain = partial(self._explain, name)
            self._servers[name] = Server(name, connect, plugin.timeout_secs, explain)
        return self._servers[name]

    def _folder(self, name: str) -> str:
        """Launchers such as `python -m` run what they find where they start, trusted or not."""
        config = self._config
        if config.plugins[name].workspace or name in config.project_plugins:
            return self._workspace
        if config.home is None:
            return "/"
        config.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return str(config.home)

    def _token(self, name: str) -> str | None:
        if (variable := self._config.plugins[name].token_variable) is None:
            return None
        token = self._environ.get(variable, "").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise ConfigurationError(f"the plugin {name} needs its token in {variable}")
        return token

    def _explain(self, name: str, cause: str, remarks: Remarks) -> str:
        said, secrets = remarks.tail.decode(errors="replace"), self._secrets
        said = secrets.redact_cut("", said)[1] if remarks.is_cut else secrets.redact(said)
        last = self._line(said[-_LONGEST_REMARK:])
        return f"the plugin {name}: {self._line(cause)}" + (f" (it said: {last})" if last else "")

    def _line(self, text: str) -> str:
        """A server's words, fit for a terminal."""
        words = " ".join(self._secrets.redact(text).split())[:_LONGEST_REMARK]
        return "".join(filter(str.isprintable, words))

    def _accept(self, tools: Sequence[Tool]) -> Listing:
        # Rules ignore letter case, so names that differ only by it collide.
        uses = Counter(_legal(tool.name).lower() for tool in tools)
        accepted, left_out, redact = {}, [], self._secrets.redact
        for tool in tools:
            legal = _legal(tool.name)
            collision = f"another tool would be called {legal} too" * (uses[legal.lower()] > 1)
            if problem := _problem(tool) or collision:
                left_out.append(self._line(f"{excerpt(redact(tool.name))}: {problem}"))
                continue
            description = redact(tool.description).strip()
            if len(description) > _LONGEST_DESCRIPTION:
                description = description[: _LONGEST_DESCRIPTION - 1] + "…"
            schema = {"properties": {}} | redact(tool.schema)
            accepted[legal] = Accepted(tool.name, description, schema, digest(tool))
        return Listing(accepted, left_out)

    def _store(self, name: str, listing: Listing) -> None:
        if file := self._file(name):
            replace_text(file, to_json(listing))
        else:
            self._listings[name] = listing

    def _file(self, name: str) -> Path | None:
        config, plugin = self._config, self._config.plugins[name]
        if not plugin.is_stored:
            return None
        # The same words in two projects' files may well mean two programs.
        folder = self._workspace if name in config.project_plugins else None
        key = digest(
            [plugin.server, plugin.variables, plugin.workspace, folder, *plugin.extras.items()]
        )
        return config.home and config.home / "plugins" / f"{name}-{key[:32]}.json"


def _check_name(name: str) -> None:
    """A rule or a capability that names the plugin must cover nothing else."""
    taken = (*WITH_SHELL, *(op.group or "" for op in WITH_SHELL.values()), MODEL_CALL, "app")
    if name in KEYWORDS or any(name == each.partition(".")[0] for each in taken):
        raise ConfigurationError(f"[plugins.{name}] takes a built-in name; choose another")


def _legal(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)


def _problem(tool: Tool) -> str | None:
    if not 0 < len(tool.name) <= _LONGEST_NAME:
        return f"its name must have 1 to {_LONGEST_NAME} characters"
    if len(to_json(tool.schema)) > _LONGEST_SCHEMA:
        return f"its schema has more than {_LONGEST_SCHEMA:,} characters"
    try:
        check_schema(tool.schema)
    except InvalidValue as error:
        return str(error)
    return None if tool.schema.get("type") == "object" else "its schema is not that of an object"


def _register_values(secrets: Secrets, plugin: Plugin) -> None:
    """The credentials among the variables or headers that a server is given."""
    values = {name: value for name, value in plugin.extras.items() if "${" not in value}
    register_environment(secrets, values)
    if plugin.url:
        register_headers(secrets, values)
