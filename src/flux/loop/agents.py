"""Python agents in the loop: an agent's profile, its handoffs and the review of its answer.

The program's code is reached only as operations, listed in the catalogue as `AGENT/NAME`: each
agent's model, its tools, its handoffs and its review. So every callback's result is recorded, and
a replay needs none of them.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import UserError
from flux.interpreter.decisions import decide
from flux.journal.records import MODEL_CALL, Failure, Told
from flux.loop.calls import run_call
from flux.loop.names import FILTERED
from flux.loop.state import LoopState

REVIEW = "answer.review"
"""Given `text`, it gives what to tell the model if that needs repair. `last` forbids a repair."""

HANDOFFS = "handoffs"
"""The group of the tools that give the next `agent`, and may give the `messages` that it sees."""

UNSEEN = (f"/{MODEL_CALL}", f"/{REVIEW}")


async def enter_agent(
    run: RunServices,
    site: CallSite,
    state: LoopState,
    catalogue: Mapping[str, Operation] | None = None,
) -> tuple[CallSite, LoopState]:
    """Make any handoff that waits. Gives the site of the agent whose turn it then is.

    A child run has a `catalogue` of its own.
    """
    catalogue = catalogue or run.catalogue
    if state.handoff_calls:
        state = await _hand_over(run, _with_operations_of(catalogue, site, state), state)
    site = _with_operations_of(catalogue, site, state)
    handoffs = decide(
        run.journal,
        site.at(f"agent:{state.round}"),
        lambda: [name for name, op in site.operations.items() if op.group == HANDOFFS],
    )
    return site.with_profile(
        call_order="until one asks",
        stop_on_failure=False,
        reviews_answer=True,
        handoffs=frozenset(handoffs),
    ), state


async def passes_review(run: RunServices, site: CallSite, state: LoopState, text: str) -> bool:
    """If the answer does not, the model is told what to repair."""
    asked = {"text": text, "last": state.repaired}
    repair = await run.dispatcher.dispatch(site.at("review"), site.operations[REVIEW], asked)
    if repair:
        message = {"role": "user", "content": repair}
        _append_once(run, Told(site.step_of("repair"), state.thread, [message]))
    return not repair


def _with_operations_of(
    catalogue: Mapping[str, Operation], site: CallSite, state: LoopState
) -> CallSite:
    keys = ((*key.partition("/"), operation) for key, operation in catalogue.items())
    own = {name: op for agent, _, name, op in keys if name and agent == state.agent}
    if not own:
        raise UserError(f"the run has come to the agent '{state.agent}', which is missing")
    return site.with_operations(own)


async def _hand_over(run: RunServices, site: CallSite, state: LoopState) -> LoopState:
    """The first handoff that succeeds is the only one."""
    here, handed = site.at(f"round:{state.round}"), None
    for proposal in state.handoff_calls:
        if handed:
            late = Failure("skipped", f"not run: the conversation has gone to {handed['target']}")
            proposal = replace(proposal, refusal=late)
        handed = await run_call(run, here, proposal) or handed
    if handed and "messages" in handed:
        _append_once(run, Told(here.step_of(FILTERED), state.thread, handed["messages"], True))
    return replace(state, handoff_calls=[], agent=handed["agent"] if handed else state.agent)


def _append_once(run: RunServices, record: Told) -> None:
    if run.journal.find(Told, record.step) is None:
        run.journal.append(record)
