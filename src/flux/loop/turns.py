"""A turn: rounds on the session's own conversation, whose outcomes go to a flow as steps."""

from msgspec import ValidationError, convert
from msgspec.structs import replace

from flux.envelope.operation import Call
from flux.envelope.site import CallSite
from flux.exceptions import Denied, InvalidValue, RunError
from flux.interpreter.decisions import decide
from flux.journal.records import DECLARE, SCREENED, Decided, Replied, ToolUse
from flux.loop.agents import enter_agent
from flux.loop.intent import opening_offer
from flux.loop.round import run_round
from flux.loop.state import Continue, Failed, LoopState, step_of
from flux.loop.tools import ASK_USER, on_offer
from flux.ops.register import newly_exposed
from flux.values import Object, to_text


async def detect_intent(call: Call) -> Object:
    from flux.loop.system_prompt import offer_for

    _require_turn(call)
    state = LoopState("", 0, **await offer_for(call.run, call.site))
    return step_of(await run_round(call.run, await _turn_site(call), state))


async def offer_tools(call: Call) -> Object:
    _require_turn(call)
    journal, site = call.run.journal, call.site.at("tools")
    if "refused" in journal.opened.inputs:
        raise Denied(journal.opened.inputs["refused"])
    if (screened := journal.find(Decided, SCREENED)) and screened.value:
        raise Denied(screened.value)
    if agent := journal.opened.agent:
        return step_of(Continue(LoopState("", 0, [], [], agent=agent)))
    # What is offered depends on the policy, which may differ on resume.
    offered = [] if journal.find(Decided, site.step) else await on_offer(call)
    tools = decide(journal, site, lambda: opening_offer(call, offered, everything=True)["tools"])
    return step_of(Continue(LoopState("", 0, [], tools)))


async def explore(call: Call) -> Object:
    """Run rounds until one has an outcome that the flow must act on."""
    run, given = call.run, call.arguments["state"]
    try:
        state = convert(given, LoopState, strict=False)
    except ValidationError as error:
        raise InvalidValue(f"explore: state: {error}") from None
    if state.agent:
        site, state = await enter_agent(run, call.site, state)
    else:
        state = _take_inputs(call, state)
        site = await _turn_site(call)
    while True:
        outcome = await run_round(run, site.at(f"round:{state.round + 1}"), state)
        if not isinstance(outcome, Continue):
            break
        state = outcome.state
        if state.handoff_calls:
            site, state = await enter_agent(run, site, state)
    if isinstance(outcome, Failed) and state.agent:
        raise outcome.error
    # Keys that the flow has added to the state stay in it.
    step = step_of(outcome)
    step["state"] |= {key: given[key] for key in given if key not in LoopState.__struct_fields__}
    return step


def _require_turn(call: Call) -> None:
    if call.run.journal.opened.mode != "turn":
        name = call.operation.name
        raise RunError(f"{name} needs a user's message; run this flow with `flux run --loop`")


async def _turn_site(call: Call) -> CallSite:
    from flux.loop.system_prompt import instructions_for  # A Python agent's run needs none of it.

    prompt = await instructions_for(call.run, call.site)
    return call.site.with_profile(stage=call.operation.name, system_prompt=prompt, max_rounds=None)


def _take_inputs(call: Call, state: LoopState) -> LoopState:
    """Record the user's `decision`, and offer the operations that the `report` has registered."""
    journal, step = call.run.journal, call.site.step_of("decision")
    if state.asked and "decision" in call.arguments and journal.find(Replied, step) is None:
        reply, index = state.asked
        text = to_text(call.arguments["decision"]) or "(an empty answer)"
        journal.append(Replied(step, ToolUse(str(reply), int(index)), text))
    asking = [ASK_USER.name] if DECLARE in state.tools else []
    tools = [*state.tools, *asking, *newly_exposed(call.arguments.get("report"))]
    return replace(state, asked=None, tools=list(dict.fromkeys(tools)))
