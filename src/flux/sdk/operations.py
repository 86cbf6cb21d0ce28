"""The operations of a run's agents: each one's tools, handoffs, model and review."""

import logging
from collections import Counter
from collections.abc import Mapping

from flux.agent import Agent
from flux.envelope.operation import Operation
from flux.host.catalogue import Catalogue
from flux.host.host import Host
from flux.loop import stages
from flux.ops.ai.model_call import model_operation
from flux.sdk.agents import ResolvedAgent, is_own_tool, reachable_agents
from flux.sdk.guardrails import review_operation
from flux.sdk.model_calls import ModelCalls
from flux.sdk.state import AgentRunState
from flux.sdk.tool_calls import tool_operations
from flux.tools.builtins import GuardedTool

_log = logging.getLogger("flux")


def names_tools(agent: Agent) -> bool:
    """Whether a run of it can reach a tool that `prepare_tools` has to find."""
    return not all(is_own_tool(tool) for each in reachable_agents(agent) for tool in each.tools)


async def prepare_tools(host: Host, agent: Agent) -> None:
    """On a prepared host, find the tools that a run's agents name. An unknown one is an error."""
    from flux.sdk import host_tools

    await host_tools.prepare_tools(host, agent)


def uses_workspace(host: Host, first: Agent) -> bool:
    """Whether a run of it can reach a tool that works on the host's files or runs commands."""
    for agent in reachable_agents(first):
        for tool in agent.tools:
            if isinstance(tool, GuardedTool):
                return True
            if not is_own_tool(tool):
                from flux.sdk import host_tools

                if host_tools.uses_workspace(host, agent, tool):
                    return True
    return False


def agent_catalogue(state: AgentRunState, agents: Mapping[str, ResolvedAgent]) -> Catalogue:
    """That of a run of these agents. A model can name only what is listed under its agent."""
    operations, catalogue = agent_operations(state, agents), state.host.catalogue
    if any(operation.name == "flow_run" for operation in operations.values()):
        operations |= catalogue.with_registered(catalogue.registered())  # For its flows to call.
    return catalogue.only((stage.name for stage in stages.OPERATIONS), operations)


def agent_operations(
    state: AgentRunState,
    agents: Mapping[str, ResolvedAgent],
    model_calls: type[ModelCalls] = ModelCalls,
) -> dict[str, Operation]:
    """By `AGENT/NAME`."""
    return {
        f"{resolved.key}/{operation.name}": operation
        for resolved in agents.values()
        for operation in (
            *_tools_of(state, resolved),
            model_operation(model_calls(state, resolved)),
            review_operation(state, resolved),
        )
    }


def _tools_of(state: AgentRunState, resolved: ResolvedAgent) -> list[Operation]:
    tools = [op for tool in resolved.agent.tools for op in tool_operations(state, resolved, tool)]
    if resolved.handoffs:
        from flux.sdk.handoff_calls import handoff_operation

        tools += [handoff_operation(state, resolved, *handoff) for handoff in resolved.handoffs]
    by_name = {tool.name: tool for tool in tools}
    if len(by_name) < len(tools):
        for name, times in Counter(tool.name for tool in tools).items():
            if times > 1:
                _log.warning(
                    "%s has %d tools called %s; the last counts", resolved.key, times, name
                )
    return list(by_name.values())
