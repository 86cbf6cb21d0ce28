"""The tool calls of a reply: reading them, choosing those that run at once, and dispatching them.

The policy may differ on resume, so it decides only where the journal does not.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from flux.envelope.batch import Proposal
from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import InvalidValue, RunError
from flux.interpreter.gather import together
from flux.journal.records import DECLARE, Decided, Failure, Finished, Frozen, Started, ToolUse
from flux.loop.arguments import read_arguments
from flux.loop.intent import OWN_TOOLS, declare_by_use, tool_named, widened
from flux.loop.names import TASK
from flux.loop.state import LoopState
from flux.loop.tools import ASK_USER, shown_name
from flux.loop.truncation import READ_RESULT
from flux.ops.ai.model_call import ModelReply
from flux.values import Json, Object, suggestion

_ALREADY_WAITS = Failure(
    "skipped", "not run: the same call was made in an earlier turn, and still waits for a person"
)


def proposals_of(
    run: RunServices, site: CallSite, state: LoopState, reply: ModelReply
) -> list[Proposal]:
    step = site.step_of("model")
    proposals = []
    for index in range(len(reply.calls)):
        use = ToolUse(step, index)
        proposals.append(_as_it_failed(run, site, use) or _proposal(site, state, reply, use))
    if state.agent and (waiting := run.journal.opened.inputs.get("waiting")):
        return [_unless_waiting(run, site, each, waiting) for each in proposals]
    return proposals


async def run_reads_first(
    run: RunServices, site: CallSite, state: LoopState, proposals: Sequence[Proposal]
) -> tuple[LoopState, list[Proposal]]:
    """Run the loop's own tools and the leading reads together. Gives the calls that must wait."""
    own = [each for each in proposals if each.op in OWN_TOOLS and each.op != ASK_USER.name]
    calls = [each for each in proposals if each.op not in OWN_TOOLS]
    # A round that has gone on implies no new intent.
    find, step_of = run.journal.find, site.step_of
    has_gone_on = find(Decided, step_of("reads")) and not find(Finished, step_of("intent"))
    if DECLARE in state.tools and not has_gone_on:
        state = widened(state, await declare_by_use(run, site.at("intent"), proposals, state))
    leading = await _leading_reads(run, site, calls)
    values = await together([run_call(run, site, each) for each in (*own, *calls[:leading])])
    for proposal, value in zip(own, values, strict=False):
        if proposal.op == DECLARE:
            state = widened(state, value)
    return state, calls[leading:]


async def run_until_one_asks(
    run: RunServices, site: CallSite, proposals: Sequence[Proposal]
) -> list[Proposal]:
    """Run the calls in order, and adjacent reads together. Gives those from the first that asks."""
    calls, find = [], run.journal.find
    for proposal in proposals:
        # A batch cannot hold the loop's own tool.
        if proposal.op == READ_RESULT.name and proposal.op not in site.operations:
            await run_call(run, site, proposal)
        else:
            calls.append(proposal)
    frozen = find(Frozen, site.step_of("batch"))
    end = len(calls) - len(frozen.actions) if frozen else len(calls)
    begun = end if frozen else _count_begun(run, site, calls)
    reads: list[Proposal] = []
    for index, proposal in enumerate(calls[:end]):
        operation = tool_named(site, proposal.op)
        is_read = operation is not None and operation.is_read
        if reads and not is_read:
            await together([run_call(run, site, read) for read in reads])
            reads = []
        if operation and index >= begun and await _asks(run, site, operation, proposal):
            end = index
            break
        if is_read:
            reads.append(proposal)
        else:
            await run_call(run, site, proposal)
    if reads:
        await together([run_call(run, site, read) for read in reads])
    return calls[end:]


async def run_call(run: RunServices, site: CallSite, proposal: Proposal) -> Json:
    """The call's value. An error is in the journal, from where it reaches the model."""
    here, operation = site.at(_key(proposal.use), proposal.use), tool_named(site, proposal.op)
    if proposal.refusal:
        run.dispatcher.refuse(here, proposal.op, proposal.input, proposal.refusal)
        return None
    assert operation is not None
    try:
        return await run.dispatcher.dispatch(here, operation, proposal.input)
    except RunError:
        return None


def call_values(run: RunServices, site: CallSite, reply: ModelReply) -> list[Json]:
    """The values of the reply's calls that ran at once and succeeded, in order."""
    steps = (site.step_of(f"call:{index}") for index in range(len(reply.calls)))
    outcomes = (run.journal.find(Finished, step) for step in steps)
    return [outcome.value for outcome in outcomes if outcome and not outcome.error]


def _unless_waiting(
    run: RunServices, site: CallSite, proposal: Proposal, waiting: list[Object]
) -> Proposal:
    """Refuse an effect that an earlier turn has parked, or approving both would make it twice."""
    tool = tool_named(site, proposal.op)
    if proposal.refusal or tool is None or (tool.is_read and run.journal.replaying):
        return proposal
    if tool.is_read and run.gate.decide(tool, ()).decision != "ask":
        return proposal
    defaults = {
        name: schema["default"]
        for name, schema in tool.schema.get("properties", {}).items()
        if isinstance(schema, dict) and "default" in schema
    }
    given = defaults | run.secrets.redact(proposal.input)
    if any(call["op"] == proposal.op and defaults | call["input"] == given for call in waiting):
        return replace(proposal, refusal=_ALREADY_WAITS)
    return proposal


def _key(use: ToolUse | None) -> str:
    assert use is not None
    return f"call:{use.index}"


def _as_it_failed(run: RunServices, site: CallSite, use: ToolUse) -> Proposal | None:
    """A call on record as refused is served as it was, however its text would be read now."""
    finished = run.journal.find(Finished, site.step_of(_key(use)))
    if finished and finished.error and finished.input is not None:
        return Proposal(finished.op, finished.input, use, finished.error)
    return None


def _proposal(site: CallSite, state: LoopState, reply: ModelReply, use: ToolUse) -> Proposal:
    call = reply.calls[use.index]
    name = call.name
    if (tool := tool_named(site, name)) is None:
        name = _by_shown_name(site).get(name, name)
        tool = tool_named(site, name)
    try:
        if tool is None or (tool.internal and name not in _own_tools(state)):
            hint = suggestion(name, [*_by_shown_name(site), *_own_tools(state)])
            raise InvalidValue(f"there is no tool '{name}'{hint}")
        return Proposal(name, read_arguments(call.arguments, tool.schema, reply.finish_reason), use)
    except RunError as error:
        return Proposal(name, {}, use, Failure.of(error))


def _by_shown_name(site: CallSite) -> dict[str, str]:
    """A wire maps a name back only if the tool was on offer."""
    return {shown_name(key): key for key, op in site.operations.items() if site.shows(op)}


def _own_tools(state: LoopState) -> list[str]:
    """A model that cannot ask for more tools has only those of the loop's own that it was given."""
    is_open = DECLARE in state.tools
    return [tool for tool in OWN_TOOLS if is_open or tool in (*state.tools, READ_RESULT.name)]


def _count_begun(run: RunServices, site: CallSite, calls: Sequence[Proposal]) -> int:
    """How many calls there are up to the last that has a record. Reads finish in any order."""
    for count in range(len(calls), 0, -1):
        step = site.step_of(_key(calls[count - 1].use))
        if run.journal.find(Started, step) or run.journal.find(Finished, step):
            return count
    return 0


async def _leading_reads(run: RunServices, site: CallSite, calls: Sequence[Proposal]) -> int:
    """How many calls come before the first that has an effect or asks."""
    step = site.step_of("reads")
    if decided := run.journal.find(Decided, step):
        return int(decided.value)
    leading = 0
    while leading < len(calls) and not await _must_wait(run, site, calls[leading]):
        leading += 1
    if calls:
        run.journal.append(Decided(step, leading))
    return leading


async def _must_wait(run: RunServices, site: CallSite, proposal: Proposal) -> bool:
    """A sub-agent needs no batch around it, since it freezes its own."""
    if (operation := tool_named(site, proposal.op)) is None:
        return False
    is_effect = not (operation.is_read or operation.name == TASK)
    return is_effect or await _asks(run, site, operation, proposal)


async def _asks(run: RunServices, site: CallSite, operation: Operation, proposal: Proposal) -> bool:
    if operation.subjects is None and operation.needs_approval is None:
        return run.gate.decide(operation, ()).decision == "ask"
    try:
        here = site.at(_key(proposal.use), proposal.use) if operation.needs_approval else site
        call = await run.gate.authorize(here, operation, proposal.input)
    except RunError:
        return False
    return call.verdict.decision == "ask"
