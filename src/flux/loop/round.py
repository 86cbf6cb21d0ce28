"""One round of the agent loop: ask the model, run its leading reads and tasks, freeze the rest."""

from collections.abc import Sequence
from typing import TypeAlias

from msgspec.structs import astuple, replace

from flux.envelope.batch import Proposal
from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import Denied, InvalidValue, RunError
from flux.interpreter.gather import together
from flux.journal.records import DECLARE, Decided, Failure, Finished, ToolUse
from flux.loop.arguments import read_arguments
from flux.loop.intent import OWN_TOOLS, declare_by_use, widened
from flux.loop.model_request import may_try_again, request_reply
from flux.loop.repeats import check_repeats
from flux.loop.subagents import TASK
from flux.loop.tools import ASK_USER, shown_name
from flux.loop.truncation import READ_RESULT
from flux.ops.ai.model_call import incomplete_reason
from flux.values import Json, Object, suggestion

Step: TypeAlias = Object
"""What a stage gives its flow: a `kind`, the loop's `state`, and what goes with that kind."""

_ASK_ALONE = Failure("skipped", "not run: ask one question, in a reply with no other action")


async def run_round(
    run: RunServices, site: CallSite, stage: str, state: Object, instructions: str | None
) -> Step:
    """The step is of kind "intent" when there is nothing for the flow to do but go on."""
    state = state | {"round": state["round"] + 1}
    try:
        reply = await ask_round(run, site, stage, state, instructions)
    except Denied:
        raise
    except RunError as error:
        overflows = state.get("overflows", 0)
        if may_try_again(run, site, state["thread"], error, overflows):
            return {"kind": "intent", "state": state | {"overflows": overflows + 1}}
        return {"kind": "error", "state": state, "message": str(error)}
    state.pop("overflows", None)
    return await follow_reply(run, site, reply, state)


async def follow_reply(run: RunServices, site: CallSite, reply: Object, state: Object) -> Step:
    """The second half of a round: run the reply's leading reads, and freeze its other calls."""
    if not reply["calls"]:
        return _ending(reply, state)
    proposals = proposals_of(run, site, reply, state)
    questions = [proposal for proposal in proposals if proposal.op == ASK_USER.name]
    own = [each for each in proposals if each.op in OWN_TOOLS and each.op != ASK_USER.name]
    work = [proposal for proposal in proposals if proposal.op not in OWN_TOOLS]
    state = await _with_implied_intent(run, site, proposals, state)
    leading = await _leading_reads(run, site, work)
    values = await together([run_now(run, site, each) for each in (*own, *work[:leading])])
    for proposal, value in zip(own, values, strict=False):
        if proposal.op == DECLARE and value is not None:
            state = widened(state, value)
    step: Step = {"kind": "intent"}
    if leading < len(work):
        batch = await run.batches.freeze(site.at("batch"), work[leading:])
        step = {"kind": "batch", "batch": batch}
    for proposal in questions:
        if step["kind"] != "intent" and not proposal.refusal:
            proposal = replace(proposal, refusal=_ASK_ALONE)
        if (question := await run_now(run, site, proposal)) is not None:
            step = {"kind": "decision", **question}
            state = state | {"asked": list(astuple(_use(proposal)))}
    return step | {"state": state}


async def ask_round(
    run: RunServices, site: CallSite, stage: str, state: Object, instructions: str | None
) -> Object:
    """The first half of a round: the model's reply to the conversation so far."""
    check_repeats(run, site, state["thread"])
    offered = [tool for name in state["tools"] if (tool := _tool(site, name))]
    if offered and READ_RESULT not in offered:
        offered.insert(0, READ_RESULT)
    return await request_reply(run, site, stage, state, instructions, offered)


def read_values(run: RunServices, site: CallSite, reply: Object) -> list[Json]:
    """The values of the reply's calls that ran at once and succeeded, in order."""
    steps = (site.at(f"call:{index}").step for index in range(len(reply["calls"])))
    outcomes = (run.journal.find(Finished, step) for step in steps)
    return [outcome.value for outcome in outcomes if outcome and not outcome.error]


def _ending(reply: Object, state: Object) -> Step:
    problem = incomplete_reason(reply)
    if problem is None:
        if reply["text"].strip():
            return {"kind": "chat", "state": state, "text": reply["text"]}
        problem = "the model gave an empty reply"
    elif reply["finish_reason"] == "length" and not state["thread"]:
        problem += "; ask it to go on"
    return {"kind": "error", "state": state, "message": problem}


def _tool(site: CallSite, name: str) -> Operation | None:
    """What a model may name. It need not have been offered: policy decides what may run."""
    operation = site.operations.get(name)
    return operation if operation and site.shows(operation) else OWN_TOOLS.get(name)


def proposals_of(run: RunServices, site: CallSite, reply: Object, state: Object) -> list[Proposal]:
    step = site.at("model").step
    return [
        _as_it_failed(run, site, ToolUse(step, index))
        or _proposal(site, call, ToolUse(step, index), reply["finish_reason"], state)
        for index, call in enumerate(reply["calls"])
    ]


def _as_it_failed(run: RunServices, site: CallSite, use: ToolUse) -> Proposal | None:
    """A call on record as refused is served as it was, however its text would be read now."""
    finished = run.journal.find(Finished, _place(site, use).step)
    if finished and finished.error and finished.input is not None:
        return Proposal(finished.op, finished.input, use, finished.error)
    return None


def _proposal(
    site: CallSite, call: Object, use: ToolUse, finish_reason: str | None, state: Object
) -> Proposal:
    name = call["name"]
    if _tool(site, name) is None:
        name = _by_shown_name(site).get(name, name)
    try:
        if (tool := _tool(site, name)) is None or (tool.internal and name not in _own_tools(state)):
            hint = suggestion(name, [*_by_shown_name(site), *_own_tools(state)])
            raise InvalidValue(f"there is no tool '{name}'{hint}")
        return Proposal(name, read_arguments(call["arguments"], tool.schema, finish_reason), use)
    except RunError as error:
        return Proposal(name, {}, use, Failure.of(error))


def _by_shown_name(site: CallSite) -> dict[str, str]:
    """A wire maps a name back only if the tool was on offer."""
    return {shown_name(key): key for key, op in site.operations.items() if site.shows(op)}


def _own_tools(state: Object) -> list[str]:
    """A model that cannot ask for more tools has only those of the loop's own that it was given."""
    is_open = DECLARE in state["tools"]
    return [tool for tool in OWN_TOOLS if is_open or tool in (*state["tools"], READ_RESULT.name)]


async def _with_implied_intent(
    run: RunServices, site: CallSite, proposals: Sequence[Proposal], state: Object
) -> Object:
    """What is permitted may differ on resume, so a round that has gone on implies nothing new."""
    here, find = site.at("intent"), run.journal.find
    has_gone_on = find(Decided, site.at("reads").step) and not find(Finished, here.step)
    if DECLARE not in state["tools"] or has_gone_on:
        return state
    intent = await declare_by_use(run, here, proposals, state)
    return widened(state, intent) if intent else state


async def _leading_reads(run: RunServices, site: CallSite, work: Sequence[Proposal]) -> int:
    """How many calls come before the first that has an effect or asks.

    That depends on the policy, which may differ on resume, so it is recorded.
    """
    step = site.at("reads").step
    if decided := run.journal.find(Decided, step):
        return int(decided.value)
    leading = 0
    while leading < len(work) and not await _must_wait(run, site, work[leading]):
        leading += 1
    if work:
        run.journal.append(Decided(step, leading))
    return leading


async def _must_wait(run: RunServices, site: CallSite, proposal: Proposal) -> bool:
    """A sub-agent needs no batch around it, since it freezes its own."""
    if (operation := _tool(site, proposal.op)) is None:
        return False
    return not (operation.is_read or operation.name == TASK) or await asks(run, site, proposal)


async def asks(run: RunServices, site: CallSite, proposal: Proposal) -> bool:
    if (operation := _tool(site, proposal.op)) is None:
        return False
    if operation.subjects is None:
        return run.gate.decide(operation, ()).decision == "ask"
    try:
        call = await run.gate.authorize(site, operation, proposal.input)
    except RunError:
        return False
    return call.verdict.decision == "ask"


async def run_now(run: RunServices, site: CallSite, proposal: Proposal) -> Json:
    """The call's value. An error is in the journal, from where it reaches the model."""
    place, operation = place_of(site, proposal), _tool(site, proposal.op)
    if proposal.refusal:
        run.dispatcher.refuse(place, proposal.op, proposal.input, proposal.refusal)
        return None
    assert operation is not None
    try:
        return await run.dispatcher.dispatch(place, operation, proposal.input)
    except RunError:
        return None


def place_of(site: CallSite, proposal: Proposal) -> CallSite:
    return _place(site, _use(proposal))


def _place(site: CallSite, use: ToolUse) -> CallSite:
    return site.at(f"call:{use.index}", use)


def _use(proposal: Proposal) -> ToolUse:
    assert proposal.use is not None
    return proposal.use
