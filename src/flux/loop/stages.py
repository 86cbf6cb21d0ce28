"""The stages of the agent loop. They are containers that any flow can call, and no model sees."""

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.exceptions import Denied, InvalidValue, RunError
from flux.interpreter.decisions import decide
from flux.journal.records import Decided, Replied, ToolUse
from flux.lang.effects import Effect
from flux.ops.register import newly_exposed
from flux.values import Json, Object, to_text

_NAMES = {"type": "array", "items": {"type": "string"}}
_STATE = typed(
    "object",
    "The `state` of the step before.",
    properties={
        "thread": {"type": "string"},
        "round": {"type": "integer"},
        "capabilities": _NAMES,
        "tools": _NAMES,
        "asked": {"type": "array", "minItems": 2, "maxItems": 2},
    },
    required=["thread", "round", "capabilities", "tools"],
)
_BATCH = typed("object", "The `batch` of a step.")


async def _detect_intent(call: Call) -> Object:
    from flux.loop.round import run_round
    from flux.loop.system_prompt import instructions_for, offer_for

    if call.run.journal.opened.mode != "turn":
        raise RunError("detect_intent needs a user's message; run this flow with `flux run --loop`")
    state = {"thread": "", "round": 0} | await offer_for(call.run, call.site)
    instructions = await instructions_for(call.run, call.site)
    return await run_round(call.run, call.site, "detect_intent", state, instructions)


async def _offer_tools(call: Call) -> Object:
    from flux.loop.intent import opening_offer
    from flux.loop.tools import on_offer

    run, opened = call.run, call.run.journal.opened
    state: Object = {"thread": "", "round": 0, "capabilities": [], "tools": []}
    if opened.mode != "turn":
        raise RunError("offer_tools needs a user's message; run this flow with `flux run --loop`")
    if "refused" in opened.inputs:
        raise Denied(opened.inputs["refused"])
    if opened.agent:
        return {"kind": "intent", "state": state | {"agent": opened.agent}}
    site = call.site.at("tools")
    # What is offered depends on the policy, which may differ on resume.
    offered = [] if run.journal.find(Decided, site.step) else await on_offer(call)
    tools = decide(
        run.journal, site, lambda: opening_offer(call, offered, everything=True)["tools"]
    )
    return {"kind": "intent", "state": state | {"tools": tools}}


async def _explore(call: Call) -> Object:
    from flux.loop.agents import play_agents
    from flux.loop.round import run_round
    from flux.loop.system_prompt import instructions_for

    run, state = call.run, dict(call.arguments["state"])
    if "agent" in state:
        return await play_agents(run, call.site, state)
    asked = state.pop("asked", None)
    if asked is not None and "decision" in call.arguments:
        step = call.site.at("decision").step
        if run.journal.find(Replied, step) is None:
            text = to_text(call.arguments["decision"]) or "(an empty answer)"
            run.journal.append(Replied(step, ToolUse(*asked), text))
    if "declare_intent" in state["tools"] and "ask_user" not in state["tools"]:
        state["tools"] = [*state["tools"], "ask_user"]
    if fresh := newly_exposed(call.arguments.get("report")):
        state["tools"] = list(dict.fromkeys([*state["tools"], *fresh]))
    instructions = await instructions_for(run, call.site)
    while True:
        site = call.site.at(f"round:{state['round'] + 1}")
        outcome = await run_round(run, site, "explore", state, instructions)
        if outcome["kind"] != "intent":
            return outcome
        state = outcome["state"]


async def _compact_history(call: Call) -> str:
    from flux.loop.compaction import compact_all

    return await compact_all(call.run, call.site)


async def _approve_batch(call: Call) -> Object:
    return await call.run.batches.approve(call.site, call.arguments["batch"])


async def _execute_batch(call: Call) -> Object:
    batch, receipt = call.arguments["batch"], call.arguments["receipt"]
    return await call.run.batches.execute(call.site, batch, receipt)


async def _present_results(call: Call) -> str:
    match call.arguments:
        case {"step": {"kind": "chat", "text": text}}:
            return to_text(text)
        case {"step": {"kind": "error", "message": message}}:
            raise RunError(message)
        case {"step": {"kind": "decision", "question": question}}:
            return to_text(question)
        case {"step": {"kind": kind}}:
            raise RunError(f"the loop ended at a step of kind {kind}, before the model answered")
        case {"approval": {"approved": approved, "by": by}}:
            return f"{by} {'approved' if approved else 'did not approve'} the batch."
    raise InvalidValue("present_results needs a stage's step, or the approval of a batch")


def _stage(*effects: Effect, returns: str = "object", **fields: Json) -> Operation:
    return Operation(
        container=True, internal=True, effects=frozenset(effects), returns=returns, **fields
    )


OPERATIONS = (
    _stage(
        "model",
        name="detect_intent",
        description="Open a turn with a call to the model, which has the session's tools so far.",
        schema=parameters(),
        perform=_detect_intent,
    ),
    _stage(
        name="offer_tools",
        description="Open a turn with every tool on offer, and no call to the model.",
        schema=parameters(),
        perform=_offer_tools,
    ),
    _stage(
        "model",
        name="explore",
        description="Let the model read until it answers, asks a question or proposes a batch.",
        schema=parameters(
            state=_STATE,
            report=optional(
                None, "The last batch's report, which the model gets from the journal."
            ),
            decision=optional(None, "The user's answer to the model's question."),
        ),
        perform=_explore,
    ),
    _stage(
        "model",
        name="compact_history",
        description="Put a summary in place of the session's conversation, and give the summary.",
        schema=parameters(),
        returns="string",
        perform=_compact_history,
    ),
    _stage(
        name="approve_batch",
        description="Put a batch to the approver, and give the receipt.",
        schema=parameters(batch=_BATCH),
        perform=_approve_batch,
    ),
    _stage(
        name="execute_batch",
        description="Spend a receipt to run its batch, and give the report.",
        schema=parameters(batch=_BATCH, receipt=typed("object", "From approve_batch.")),
        perform=_execute_batch,
    ),
    _stage(
        name="present_results",
        description="Give the text that ends a turn, or fail with the step's error.",
        schema=parameters(
            step=optional("object", "The last step."), approval=optional("object", "A receipt.")
        ),
        returns="string",
        perform=_present_results,
    ),
)
