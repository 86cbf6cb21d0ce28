"""An agent's handoffs, as operations."""

from copy import deepcopy

from msgspec import convert, to_builtins

from flux.envelope.operation import Call, Operation
from flux.exceptions import Denied, RunError
from flux.handoffs.handoff import Handoff, HandoffData
from flux.loop.agents import HANDOFFS
from flux.loop.history import History
from flux.media import to_recorded
from flux.models.base import Message
from flux.sdk.agents import ResolvedAgent, maybe_await
from flux.sdk.state import AgentRunState
from flux.sdk.tool_calls import transferred
from flux.values import Object


def handoff_operation(
    state: AgentRunState, source: ResolvedAgent, handoff: Handoff, target: ResolvedAgent
) -> Operation:
    names = source.agent.name, target.agent.name

    async def perform(call: Call) -> Object:
        journal = call.run.journal
        text = state.input if state.parent else journal.opened.inputs["input"]
        if not await maybe_await(handoff.should_handoff(state.context, text)):
            raise Denied(f"the transfer to {names[1]} is refused: its condition does not hold")
        handed: Object = {"agent": target.key, "source": names[0], "target": names[1]}
        if filter := getattr(handoff, "input_filter", None):
            messages = deepcopy(journal.view(History).messages(state.thread))
            _complete(messages, handoff.tool_name, transferred(handed, {}))
            data = HandoffData(*names, text, messages=messages)
            handed["messages"] = _seen(await maybe_await(filter(data)) or data, text)
        return handed

    return Operation(
        name=handoff.tool_name,
        description=state.host.secrets.redact(handoff.tool_description),
        schema={"type": "object", "properties": {}},
        group=HANDOFFS,
        effects=frozenset(),
        perform=perform,
        view=transferred,
    )


def _complete(messages: list[Message], name: str, result: str) -> None:
    """The handoff's own call has no result yet. The filter sees the one that it will get."""
    waiting = next(m for m in reversed(messages) if m.role == "tool" and m.name == name)
    waiting.content, waiting.is_error = result, False


def _seen(data: HandoffData, asked: str) -> list[Object]:
    """The messages that a filter leaves for the target. A new HandoffData has only its text."""
    if not isinstance(data, HandoffData):
        raise RunError(f"the input_filter gave {type(data).__name__}, not a HandoffData")
    messages = convert(to_builtins(data.messages), list[Message])
    last = next((message for message in reversed(messages) if message.role == "user"), None)
    if last is None:
        messages.insert(0, Message("user", data.input_text))
    elif data.input_text != asked:
        last.content = data.input_text
    return list(to_recorded(messages))
