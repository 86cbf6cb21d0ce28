"""The checks at either end of a run: guardrails, and the type of the answer."""

from collections.abc import Sequence
from typing import Any

from flux.agent import Agent
from flux.envelope.operation import Call, Operation
from flux.events import bus as events
from flux.exceptions import (
    InputGuardrailTripwireTriggered,
    InvalidValue,
    ModelBehaviorError,
    OutputGuardrailTripwireTriggered,
)
from flux.loop.agents import REVIEW
from flux.loop.stages import internal_step
from flux.sdk.agents import ResolvedAgent, maybe_await
from flux.sdk.state import AgentRunState

_TRIPWIRES = {"input": InputGuardrailTripwireTriggered, "output": OutputGuardrailTripwireTriggered}


async def guard(state: AgentRunState, agent: Agent, side: str, texts: Sequence[str]) -> None:
    """A guardrail that does not say which side it is for checks both."""
    for guardrail in agent.guardrails:
        if getattr(guardrail, "guardrail_type", side) != side:
            continue
        name = getattr(guardrail, "name", type(guardrail).__name__)
        for text in texts:
            result: Any = await maybe_await(guardrail.check(text, state.context))
            state.telemetry.emit(events.GUARDRAIL_CHECK, guardrail=name, passed=result.passed)
            if not result.passed:
                message = result.message or ""
                state.telemetry.emit(events.GUARDRAIL_TRIGGERED, guardrail=name, message=message)
                raise _TRIPWIRES[side](name, message)


def review_operation(state: AgentRunState, resolved: ResolvedAgent) -> Operation:
    async def perform(call: Call) -> str | None:
        try:
            return await _review(state, resolved, **call.arguments)
        except Exception as error:
            raise state.fail(error) from error

    return internal_step(REVIEW, "Check the agent's answer.", perform)


async def _review(
    state: AgentRunState, resolved: ResolvedAgent, text: str, last: bool
) -> str | None:
    if not text.strip():
        raise ModelBehaviorError("the model gave an empty reply")
    try:
        if resolved.shape:
            resolved.shape.parse(text)
    except InvalidValue as error:
        if last:
            raise ModelBehaviorError(f"the answer does not fit output_type: {error}") from None
        return f"That does not fit the schema: {error}. Reply with the corrected JSON alone."
    await guard(state, resolved.agent, "output", [text])
    return None
