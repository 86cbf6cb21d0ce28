"""The operation catalogue: a host's own operations, its plugins', Exchange's and the saved ops.

All sessions share it, so it holds nothing of any one of them but a cache, which is keyed by source.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from msgspec.structs import replace

from flux.built_in import WITH_SHELL
from flux.envelope.operation import Operation
from flux.envelope.site import dotted
from flux.exceptions import RunError, UserError
from flux.host.entrypoints import signatures, user_files
from flux.interpreter.registered import REGISTER, Assembly, assemble
from flux.journal.records import MODEL_CALL, Lifetime, Registered
from flux.lang.analysis.callees import APP_OPERATIONS
from flux.lang.functions import FUNCTIONS
from flux.lang.grammar.statements import KEYWORDS
from flux.lang.signature import Signature
from flux.ops.register import PROJECT_FOLDER, SAVE
from flux.secrets.registry import Secrets
from flux.system.base import System
from flux.system.environment import EXCHANGE_URL
from flux.values import to_json

if TYPE_CHECKING:
    from flux.integrations.exchange.operations import Exchange
    from flux.integrations.mcp.plugins import Plugins
    from flux.settings.config_file import Plugin

Entries: TypeAlias = tuple[Registered, ...]
UserFiles: TypeAlias = Callable[[str], Mapping[str, Callable[[], str]]]


class Catalogue:
    def __init__(
        self,
        own: Mapping[str, Operation],
        plugins: Plugins | None,
        home: Path | None,
        exchange: Exchange | None = None,
    ) -> None:
        self._own, self._plugins, self.home = own, plugins, home
        self.exchange = exchange
        self._saved: Entries = ()
        self.fixed = FixedOperations(self._all())

    @property
    def operations(self) -> Mapping[str, Operation]:
        return self.fixed.operations

    def only(self, names: Iterable[str], more: Mapping[str, Operation]) -> Catalogue:
        """A catalogue of the named operations and `more`, with no plugin, Exchange or saved op."""
        return Catalogue({**{name: self.operations[name] for name in names}, **more}, None, None)

    def with_operations(self, more: Mapping[str, Operation]) -> Catalogue:
        wider = Catalogue({**self._own, **more}, self._plugins, self.home, self.exchange)
        wider._saved = self._saved
        return wider

    def plugin(self, name: str, plugin: Plugin) -> Plugins:
        """An MCP server that a program gives to an agent. It is no part of this catalogue."""
        assert self._plugins is not None
        return self._plugins.given(name, plugin)

    async def discover(self) -> None:
        """Take in the tools of plugins that have not been asked yet, or have been asked again."""
        if self._plugins:
            await self._plugins.discover()
            self._take_in()
        await self.refresh()

    async def refresh(self) -> None:
        """Take in what Exchange grants now. A run under way keeps what it began with."""
        if self.exchange:
            await self.exchange.refresh(taken_names(self._with_plugins()))
            self._take_in()

    async def read_saved(
        self, system: System, files: UserFiles, secrets: Secrets, may_read: Callable[[str], bool]
    ) -> None:
        """Take in the project's and the user's ops as they are now, and tell of new problems."""
        if REGISTER not in self.operations:
            return
        before, self._saved = self._saved, await _saved_ops(system, files, secrets, may_read)
        known = self.assembled(before).all_problems.values()
        for problem in self.assembled(self._saved).all_problems.values():
            if problem not in known:
                logging.getLogger("flux").warning(
                    "warning: an op is left out: %s", _printable(problem)
                )

    def registered(self, of_session: Entries = ()) -> Entries:
        """What a new run starts with, each with its problem if it has one."""
        entries = tuple({entry.name: entry for entry in (*self._saved, *of_session)}.values())
        problems = self.assembled(entries).all_problems
        return tuple(replace(entry, problem=problems.get(entry.name)) for entry in entries)

    def assembled(self, entries: Entries) -> Assembly:
        return self.fixed.assembled(entries) if entries else Assembly()

    def with_registered(self, entries: Entries) -> dict[str, Operation]:
        return {**self.fixed.aliases, **self.operations, **self.assembled(entries).operations}

    def signatures(self, entries: Entries) -> Mapping[str, Signature]:
        fixed = self.fixed
        return fixed.alias_signatures | fixed.signatures | self.assembled(entries).signatures

    def _take_in(self) -> None:
        if (operations := self._all()) != self.operations:
            self.fixed = FixedOperations(operations)

    def _all(self) -> Mapping[str, Operation]:
        local, granted = self._with_plugins(), self.exchange.operations if self.exchange else {}
        return {**local, **{name: op for name, op in granted.items() if name not in local}}

    def _with_plugins(self) -> Mapping[str, Operation]:
        tools = self._plugins.operations() if self._plugins else {}
        return {**self._own, **{name: op for name, op in tools.items() if name not in self._own}}


class FixedOperations:
    """Some operations, and what is worked out from them, once."""

    def __init__(self, operations: Mapping[str, Operation]) -> None:
        self.operations = operations

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        return signatures(self.operations)

    @cached_property
    def aliases(self) -> dict[str, Operation]:
        """A flow may write `.` for `-`. The call is judged and recorded under the real name."""
        named = ((dotted(key), op) for key, op in self.operations.items() if key == op.name)
        return {alias: replace(op, group=None) for alias, op in named if alias != op.name}

    @cached_property
    def alias_signatures(self) -> dict[str, Signature]:
        return signatures(self.aliases)

    @cached_property
    def schemas(self) -> str:
        """As JSON, by name, for a new run's first record."""
        schemas = {name: operation.schema for name, operation in self.operations.items()}
        return to_json(schemas)

    @cached_property
    def unexposed(self) -> tuple[str, ...]:
        """The program's own operations that no model may call, leaving aside its agents'."""
        hidden = (key for key, op in self.operations.items() if not op.group and key == op.name)
        return tuple(name for name in hidden if name not in WITH_SHELL)

    @cached_property
    def assembled(self) -> Callable[[Entries], Assembly]:
        reserved = built_in_names().union(map(str.lower, self.operations))
        given = self.operations, self.signatures, reserved, self.unexposed
        return lru_cache(maxsize=64)(partial(assemble, *given))


@cache
def built_in_names() -> frozenset[str]:
    """Those that nothing else may take, in any letter case, since rules ignore that."""
    from flux.loop.intent import OWN_TOOLS

    return frozenset({*WITH_SHELL, *FUNCTIONS, *KEYWORDS, MODEL_CALL, *OWN_TOOLS, SAVE.name})


def taken_names(operations: Iterable[str]) -> frozenset[str]:
    """Those that no operation of Exchange's may have, beside these."""
    return built_in_names().union(operations, APP_OPERATIONS)


def exchange_in(environ: Mapping[str, str], secrets: Callable[[], Secrets]) -> Exchange | None:
    if not environ.get(EXCHANGE_URL, "").strip():
        return None
    from flux.integrations.exchange.operations import Exchange

    return Exchange(environ, secrets())


def files_in(home: Path | None) -> UserFiles:
    return partial(user_files, home) if home else lambda pattern: {}


def _printable(text: str) -> str:
    """A file's name may hold what would move a terminal's cursor."""
    return "".join(each for each in text if each.isprintable() or each == "\n")


async def _saved_ops(
    system: System, files: UserFiles, secrets: Secrets, may_read: Callable[[str], bool]
) -> Entries:
    """The project's hide the user's. A file that cannot be read is there, with its problem."""
    found: dict[str, Registered] = {}

    def note(path: str, scope: Lifetime, source: str = "", problem: str | None = None) -> None:
        name = path.rpartition("/")[2].removesuffix(".flux")
        found[name] = Registered(name, scope, secrets.redact(source), problem)

    for path, read in files("ops/*.flux").items():
        try:
            note(path, "global", read())
        except UserError as error:
            note(path, "global", problem=str(error))
    for path in await _project_files(system):
        try:
            if not may_read(path):
                raise RunError("the rules do not allow reading it")
            note(path, "project", (await system.read(path)).decode("utf-8-sig"))
        except RunError as error:
            note(path, "project", problem=f"{path}: {error}")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            note(path, "project", problem=f"{path}:{line}: it is not UTF-8")
    return tuple(found.values())


async def _project_files(system: System) -> list[str]:
    try:
        if await system.exists(folder := (await system.resolve(PROJECT_FOLDER))[-1]):
            return await system.glob(folder, "/*.flux", ignored=True)
    except RunError:  # It leads out of the workspace, or `.flux` is the Flux home.
        pass
    return []
