"""The agents that a run can come to, checked before it starts: each has all that the run needs."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeGuard

from msgspec import Struct

from flux.agent import Agent
from flux.config import FluxConfig
from flux.envelope.operation import Operation
from flux.exceptions import ConfigurationError, UserError
from flux.host.host import Host
from flux.host.models import label_of, secrets_of
from flux.journal.records import MODEL_CALL
from flux.loop.agents import REVIEW
from flux.models.base import Model
from flux.models.names import GPT, LLAMA
from flux.models.prices import full_name
from flux.models.registry import get_default_registry
from flux.schemas import Shape
from flux.tools.agent_tool import AgentTool

if TYPE_CHECKING:
    from flux.handoffs.handoff import Handoff
    from flux.tools.base import Tool


class ResolvedAgent(Struct, eq=False):
    """An agent in a run, with its model and the agents that it can hand over to."""

    key: str
    """Its name, made unique among the run's agents."""
    agent: Agent
    model: Model
    model_name: str
    shape: Shape | None
    handoffs: list[tuple[Handoff, ResolvedAgent]] = []


def require(thing: object, role: str, *attributes: str, hint: str = "") -> None:
    if isinstance(thing, type):
        raise UserError(f"the class {thing.__name__} cannot be {role}; give an instance of it")
    for attribute in attributes:
        if getattr(thing, attribute, None) is None:
            name = getattr(thing, "__name__", type(thing).__name__)
            raise UserError(f"{name} cannot be {role}: it has no '{attribute}'{hint}")


async def maybe_await(result: Any) -> Any:
    """What a callback gave, whether it is a plain function or an async one."""
    return await result if hasattr(result, "__await__") else result


def is_own_tool(tool: object) -> TypeGuard[Tool]:
    """Whether it is the program's own object, and not a name, a pack, a server or a flow."""
    if hasattr(tool, "execute"):
        return True
    from flux.tools.sources import MCPServer, SavedFlow

    if isinstance(tool, list | tuple):
        return not all(isinstance(each, Operation) for each in tool)
    return not isinstance(tool, str | Operation | MCPServer | SavedFlow)


def reachable_agents(first: Agent) -> Iterator[Agent]:
    """It, and each agent that it can hand over to or call as a tool, however indirectly."""
    waiting, seen = [first], set()
    while waiting:
        if isinstance(agent := waiting.pop(), Agent) and id(agent) not in seen:
            seen.add(id(agent))
            yield agent
            waiting += [getattr(each, "target", each) for each in agent.handoffs]
            waiting += [tool.agent for tool in agent.tools if isinstance(tool, AgentTool)]


def resolve_agents(
    first: Agent,
    model: Model | str | None,
    config: FluxConfig,
    host: Host,
    method: str,
    parent: ResolvedAgent | None = None,
) -> dict[str, ResolvedAgent]:
    """By key, `first` first. `method` is the one that models will be called by.

    `model` overrides every agent's. An agent with none has that of the one who hands over to it,
    or of the `parent` whose tool runs it.
    """
    agents: dict[tuple[int, int], ResolvedAgent] = {}

    def enter(agent: Agent, inherited: Model | str | None) -> ResolvedAgent:
        chosen = next((each for each in (model, agent.model, inherited) if each is not None), None)
        if (id(agent), id(chosen)) in agents:
            return agents[id(agent), id(chosen)]
        _check(agent)
        key = agent.name.replace("/", "_")
        if any(resolved.key == key for resolved in agents.values()):
            key = f"{key}#{len(agents)}"
        if chosen is None and parent:
            own, name = parent.model, parent.model_name
        else:
            own, name = _model(chosen, config, host)
        shape = None if agent.output_type in (None, str) else Shape(agent.output_type)
        resolved = agents[id(agent), id(chosen)] = ResolvedAgent(key, agent, own, name, shape)
        require(resolved.model, f"the model of {agent.name}", method)
        for given in agent.handoffs:
            from flux.handoffs.handoff import Handoff

            handoff = Handoff(agent, given) if isinstance(given, Agent) else given
            require(handoff, f"a handoff of {agent.name}", "target", "tool_name", "should_handoff")
            resolved.handoffs.append((handoff, enter(_agent(handoff.target), chosen)))
        return resolved

    enter(_agent(first), None)
    return {resolved.key: resolved for resolved in agents.values()}


def _agent(given: object) -> Agent:
    if not isinstance(given, Agent):
        raise UserError(f"expected an Agent, but got {type(given).__name__}")
    if not isinstance(given.name, str) or not given.name.strip():
        raise UserError("an agent needs a name")
    return given


def _check(agent: Agent) -> None:
    of = f"of {agent.name}"
    if not isinstance(agent.settings.max_turns, int):
        raise UserError(f"the max_turns {of} is {agent.settings.max_turns!r}, not a whole number")
    for tool in filter(is_own_tool, agent.tools):
        if isinstance(tool, AgentTool):
            _check(_agent(tool.agent))
        hint = "; decorate it with @tool" if inspect.isroutine(tool) else ""
        attributes = ("name", "description", "parameters_schema", "execute")
        require(tool, f"a tool {of}", *attributes, hint=hint)
        if tool.name in ("", MODEL_CALL, REVIEW):
            raise UserError(f"a tool {of} cannot be called '{tool.name}'")
    for guardrail in agent.guardrails:
        require(guardrail, f"a guardrail {of}", "check")
        if (side := getattr(guardrail, "guardrail_type", "input")) not in ("input", "output"):
            raise UserError(f"a guardrail {of} has the type {side!r}, not 'input' or 'output'")
    for middleware in agent.middleware:
        require(middleware, f"a middleware {of}", "process")
    if agent.memory is not None:
        require(agent.memory, f"the memory {of}", "search")


def _model(chosen: Any, config: FluxConfig, host: Host) -> tuple[Model, str]:
    """The model, and the name that the run records."""
    if chosen is None:
        chosen = host.default_model or config.default_model
    if chosen is None:
        examples = f'Agent(model="sonnet"), "openai/{GPT}" or "ollama/{LLAMA}"'
        raise ConfigurationError(f"the agent has no model. Name one, as in {examples}")
    registry = config.model_registry or get_default_registry()
    model = registry.find(chosen) if isinstance(chosen, str) else chosen
    if model is None:
        return host.model(chosen), full_name(chosen)
    host.secrets.register_all(secrets_of(model))
    return model, label_of(model)
