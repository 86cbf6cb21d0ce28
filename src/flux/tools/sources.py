"""Tools that an agent gets from elsewhere: an MCP server's, and a saved flow."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from flux.tools.base import NeedsApproval

__all__ = ["MCPServer", "SavedFlow"]


@dataclass(frozen=True)
class MCPServer:
    """An MCP server, whose tools are called `NAME.TOOL`. It lives as long as the run's host."""

    name: str
    _: KW_ONLY
    command: Sequence[str] = ()
    """The program and its arguments. It starts in the workspace."""
    env: Sequence[str] = ()
    """The names of the environment variables that the command is given. They are secrets."""
    url: str = ""
    token_variable: str | None = None
    """The environment variable that holds the bearer token for `url`."""
    timeout: float = 60
    """In seconds, for each request."""
    tools: Sequence[str] | None = None
    """The only tools that the agent gets, without `NAME.`. None stands for all."""
    needs_approval: NeedsApproval = True


@dataclass(frozen=True)
class SavedFlow:
    """A flow as a tool. Its parameters are the tool's, and each of its calls is judged as usual."""

    source: str | os.PathLike[str]
    """The name of a flow that the project or the user has saved, or the path of a `.flux` file."""
    _: KW_ONLY
    entry: str | None = None
    """Which of the file's flows, if it has several."""
    name: str | None = None
    description: str | None = None
