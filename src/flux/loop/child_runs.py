"""The loop of a child run: a Python agent on a thread of its own, under a tool call's step."""

from collections.abc import Mapping

from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.loop.agents import enter_agent
from flux.loop.round import run_round
from flux.loop.state import Answer, Batch, Failed, LoopState
from flux.ops.batches import carry_out


async def run_child(
    run: RunServices, site: CallSite, agent: str, catalogue: Mapping[str, Operation]
) -> Answer:
    """Run rounds and their batches until an agent answers. `catalogue` is by `AGENT/NAME`."""
    state = LoopState(site.step, 0, [], [], agent=agent)
    site, state = await enter_agent(run, site, state, catalogue)
    while True:
        here = site.at(f"round:{state.round + 1}")
        outcome = await run_round(run, here, state)
        match outcome:
            case Answer():
                return outcome
            case Failed(error=error):
                raise error
            case Batch(batch=batch):
                await carry_out(run, here, batch)
        state = outcome.state
        if state.handoff_calls:
            site, state = await enter_agent(run, site, state, catalogue)
