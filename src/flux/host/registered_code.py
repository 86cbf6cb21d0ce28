"""The Python agents and the apps whose code a host has, by the names that their runs record."""

from collections.abc import Awaitable, Callable

from flux.host.kinds import MissingCode, kind_of
from flux.host.options import RunOptions
from flux.journal.records import Opened


class RegisteredCode:
    def __init__(self) -> None:
        self._apps: dict[str, RunOptions] = {}
        self._agents: dict[str, Callable[[RunOptions], RunOptions]] = {}
        self._tool_finders: dict[str, Callable[[], Awaitable[None]]] = {}

    def add_app(self, file: str, options: RunOptions) -> None:
        """Resume the runs of this app file with options that hold its code."""
        self._apps[file] = options

    def add_agent(
        self,
        name: str,
        bind: Callable[[RunOptions], RunOptions],
        find_tools: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Run this Python agent's turns. `bind` adds its code to the options of one run.

        `find_tools` is called whenever the host's own catalogue has been prepared.
        """
        if find_tools:
            self._tool_finders[name] = find_tools
        self._agents[name] = bind

    def has_agent(self, name: str) -> bool:
        return name in self._agents

    def app_options(self, opened: Opened) -> RunOptions | None:
        return self._apps.get(kind_of(opened).name)

    def with_agent(self, name: str, options: RunOptions) -> RunOptions:
        """The options with the agent's code, unless they hold an agent's already."""
        if options.hooks:
            return options
        if name not in self._agents:
            raise MissingCode(f"no agent called '{name}' is registered with this host")
        return self._agents[name](options)

    async def find_tools(self) -> None:
        for find_tools in self._tool_finders.values():
            await find_tools()
