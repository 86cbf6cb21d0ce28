"""An agent's tools that are not its program's code: the host's, a pack's, MCP servers' and flows.

`prepare_tools` does the IO that finding them takes, so that a run can then be made without any.
An agent that has only Python tools never imports this module.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import ValidationError, convert
from msgspec.structs import replace

from flux.agent import Agent
from flux.envelope.operation import Operation
from flux.envelope.site import dotted
from flux.exceptions import ConfigurationError, RunError, UserError
from flux.host.host import Host
from flux.integrations.mcp.plugins import Plugins
from flux.sdk.agents import reachable_agents
from flux.sdk.flow_tools import FlowFile, called_names, flow_operation, read_flow, saved_flows
from flux.settings.config_file import Plugin
from flux.tools.decorator import may_ask
from flux.tools.sources import MCPServer, SavedFlow
from flux.values import suggestion

_flows: WeakKeyDictionary[Host, dict[str | os.PathLike[str], FlowFile]] = WeakKeyDictionary()
"""The flows that each host's agents name, as they were last read."""


async def prepare_tools(host: Host, first: Agent) -> None:
    """Find the tools of every agent that a run can reach, on a host that is prepared.

    Raises `UserError` for one that is not there.
    """
    for agent in reachable_agents(first):
        for given in agent.tools:
            if isinstance(given, MCPServer):
                await _list_tools(host, given)
            elif isinstance(given, SavedFlow):
                _flows.setdefault(host, {})[given.source] = await read_flow(host, given.source)
            elif isinstance(given, str) and not _named(host, given):
                if given not in (saved := await saved_flows(host)):
                    raise _unknown(host, agent, given, list(saved))
                _flows.setdefault(host, {})[given] = await read_flow(host, given)
            else:
                continue
            operations_of(host, agent, given)


def operations_of(host: Host, agent: Agent, given: Any) -> list[Operation]:
    """Those that one entry of `Agent.tools` stands for."""
    match given:
        case str() if found := _named(host, given):
            return found
        case str() if given not in _flows.get(host, ()):
            raise _unknown(host, agent, given, [])
        case str():
            return operations_of(host, agent, SavedFlow(given))
        case SavedFlow():
            return [flow_operation(given, _flows[host][given.source], host_operations(host))]
        case MCPServer():
            return _served(host, given)
        case Operation():  # As a pack's, which says itself which of them a model may see.
            return [given] if given.group else []
    return [operation for each in given for operation in operations_of(host, agent, each)]


def uses_workspace(host: Host, agent: Agent, given: Any) -> bool:
    """Whether that entry works on files or runs commands, or calls others that may."""
    if isinstance(given, SavedFlow) or (isinstance(given, str) and not _named(host, given)):
        known = host_operations(host)
        names = called_names(_flows[host][given if isinstance(given, str) else given.source])
        operations = [known[name] for name in names if name in known]
    else:
        operations = operations_of(host, agent, given)
    return any(op.container or op.runs_commands or _takes_paths(op) for op in operations)


def _takes_paths(operation: Operation) -> bool:
    """A connector's read has subjects and no `network`, and is told by its alias."""
    return bool(operation.subjects) and not ("network" in operation.effects or operation.alias_of)


def host_operations(host: Host) -> Mapping[str, Operation]:
    """All that a flow could call on the host, with the saved ops."""
    return host.catalogue.with_registered(host.catalogue.registered())


def _named(host: Host, name: str) -> list[Operation]:
    """The operation of that name, or else those of that capability."""
    operations = {op.name: op for op in _nameable(host)}
    spelt = (op for op in operations.values() if dotted(op.name) == name)
    if found := operations.get(name) or next(spelt, None):
        return [found]
    return [op for op in operations.values() if name in _capabilities(op)]


def _nameable(host: Host) -> Iterator[Operation]:
    """Naming an operation exposes it, unless it is the loop's or Exchange keeps it from models."""
    for key, operation in host_operations(host).items():
        is_withheld = operation.internal or (operation.from_exchange and not operation.group)
        if key == operation.name and not is_withheld:
            yield operation


def _capabilities(operation: Operation) -> set[str]:
    """`exchange` covers `exchange.github` and the other connectors."""
    group = operation.group
    return {group, group.partition(".")[0]} if group else set()


def _unknown(host: Host, agent: Agent, name: str, flows: list[str]) -> UserError:
    start, exchange = f"{agent.name} has the tool '{name}'", host.catalogue.exchange
    if name in host.operations:
        return UserError(f"{start}, which is never offered to a model")
    known = {each for op in _nameable(host) for each in (op.name, *_capabilities(op))}
    problem = f"{start}, but its host has no such operation, capability or saved flow"
    problem += suggestion(name, sorted(known.union(flows)))
    if exchange and exchange.problem:
        return ConfigurationError(f"{problem} (Exchange's are withdrawn: {exchange.problem})")
    return UserError(problem)


def _plugins_of(host: Host, server: MCPServer) -> Plugins:
    if not re.fullmatch(r"[A-Za-z_]\w*", server.name, re.ASCII):
        raise UserError(f"an MCP server's name is letters, digits and '_', not {server.name!r}")
    may_ask(server.needs_approval)
    fields = {name: getattr(server, name) for name in ("command", "env", "url", "token_variable")}
    if isinstance(server.command, list | tuple):
        fields["command"] = [str(it) if isinstance(it, Path) else it for it in server.command]
    fields |= {"timeout_secs": server.timeout, "workspace": bool(server.command)}
    try:
        return host.catalogue.plugin(server.name, convert(fields, Plugin))
    except ValidationError as error:
        raise UserError(f"the MCP server {server.name}: {error}") from None


async def _list_tools(host: Host, server: MCPServer) -> None:
    plugins = _plugins_of(host, server)
    if plugins.listing(server.name) is None:
        try:
            listing = await plugins.refresh(server.name)
        except RunError as error:
            raise ConfigurationError(str(error)) from None
        for reason in listing.left_out:
            logging.getLogger("flux").warning("the MCP server %s: left out %s", server.name, reason)


def _served(host: Host, server: MCPServer) -> list[Operation]:
    listed = _plugins_of(host, server).operations()
    offered = {name.partition(".")[2]: operation for name, operation in listed.items()}
    wanted = [server.tools] if isinstance(server.tools, str) else server.tools
    for name in wanted or ():
        if name not in offered:
            hint = suggestion(name, offered)
            raise UserError(f"the MCP server {server.name} has no tool '{name}'{hint}")
    return [
        replace(operation, default="ask" if server.needs_approval else "allow")
        for name, operation in offered.items()
        if wanted is None or name in wanted
    ]
