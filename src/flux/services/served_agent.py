"""A Python agent for a command or a service: found by `MODULE:NAME`, with its context function."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from importlib import import_module
from traceback import extract_tb
from types import ModuleType
from typing import Any

from msgspec import Struct

from flux.agent import Agent
from flux.exceptions import UserError
from flux.host.host import Host
from flux.sdk.hosting import register_agent
from flux.values import suggestion

CONTEXT_FUNCTION = "context_for"
"""The function of this name in the agent's module makes each run's context."""


class ServedAgent(Struct, frozen=True):
    agent: Agent
    context: Callable[..., Any] | None = None
    """Makes a run's context from its principal."""
    flags: tuple[str, ...] = ()
    """The words that name it on a command line."""

    async def register(self, host: Host, model: str | None = None) -> str:
        """Gives the name for `RunOptions.agent`. A `model` takes the place of the agent's."""
        name = register_agent(host, self.agent, context=self.context, model=model)
        await host.prepare()  # It finds the tools that the agent names, or says which are missing.
        return name


def import_agent(spec: str, context_spec: str | None = None) -> ServedAgent:
    """The agent that `--agent` names, with the function that `--context` does or its module has."""
    module, agent = _imported("--agent", spec)
    if not isinstance(agent, Agent):
        agents = [name for name, value in vars(module).items() if isinstance(value, Agent)]
        hint = f"; try {module.__name__}:{agents[0]}" if agents else ""
        raise UserError(f"--agent: {spec} is a {type(agent).__name__}, not an Agent{hint}")
    flags = ("--agent", spec, *(("--context", context_spec) if context_spec else ()))
    if context_spec is None:
        context_spec = f"{module.__name__}:{CONTEXT_FUNCTION}"
        if not hasattr(module, CONTEXT_FUNCTION):
            return ServedAgent(agent, None, flags)
    _, context = _imported("--context", context_spec)
    if not callable(context):
        raise UserError(f"{context_spec} is a {type(context).__name__}, not a function")
    return ServedAgent(agent, context, flags)


def _imported(flag: str, spec: str) -> tuple[ModuleType, object]:
    """The module and the object. As for uvicorn, the current folder is searched first."""
    path, _, name = (part.strip() for part in spec.partition(":"))
    if path.endswith(".py") or "/" in path:
        dotted = os.path.normpath(path).removesuffix(".py").strip("./").replace("/", ".")
        raise UserError(f"{flag} takes a module, not a file, as in {dotted}:{name or 'NAME'}")
    if not (name and all(path.split("."))):
        raise UserError(f"{flag} takes MODULE:NAME, as in support:agent; got '{spec}'")
    if (folder := os.getcwd()) not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = import_module(path)
    except Exception as error:
        raise UserError(f"{flag}: {_why_not_imported(path, error)}") from error
    found: object = module
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            raise UserError(f"{flag}: {path} has no '{name}'{suggestion(attribute, dir(found))}")
        found = getattr(found, attribute)
    return module, found


def _why_not_imported(path: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{path}.".startswith(f"{error.name}."):
        return f"there is no module '{path}' in {os.getcwd()} or among the installed packages"
    frames = [frame for frame in extract_tb(error.__traceback__) if frame.name == "<module>"]
    where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"importing {path} failed{where}: {type(error).__name__}: {error}"
