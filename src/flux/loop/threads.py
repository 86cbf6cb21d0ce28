"""A thread: the conversation of a sub-agent or a segment, which no person takes part in.

It is named after the container's step, and `History` opens it from that step's start.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.loop.calls import call_values
from flux.loop.repeats import Repeating
from flux.loop.resources import shipped
from flux.loop.round import run_round
from flux.loop.state import Answer, Batch, Failed, LoopState, Question
from flux.ops.batches import carry_out
from flux.values import Json


class ThreadResult(Struct, frozen=True):
    result: str
    """The model's last text."""
    stopped: Literal["answered", "until", "repeating", "max_rounds"]
    rounds: int


async def run_thread(
    run: RunServices,
    site: CallSite,
    tools: list[str],
    until: Callable[[list[Json], str], bool] | None = None,
) -> ThreadResult:
    """Run rounds and their batches. `until` is given a round's successful values, and its text."""
    prompt = f"{(site.profile.system_prompt or '').strip()}\n\n{shipped('prompts/calls.md')}"
    site = site.with_profile(system_prompt=prompt)
    state, text = LoopState(site.step, 0, [], tools), ""
    while state.round != site.profile.max_rounds:
        here = site.at(f"round:{state.round + 1}")
        outcome = await run_round(run, here, state)
        state = outcome.state
        if isinstance(outcome, Failed):
            if isinstance(outcome.error, Repeating):
                return ThreadResult(text, "repeating", state.round - 1)
            raise outcome.error
        if isinstance(outcome, Question) or (reply := outcome.reply) is None:
            continue
        values = call_values(run, here, reply)
        if isinstance(outcome, Batch):
            report = await carry_out(run, here, outcome.batch)
            values += [act["value"] for act in report["actions"] if act["status"] == "done"]
        text = reply.text if reply.text.strip() else text
        if until and until(values, reply.text):
            return ThreadResult(text, "until", state.round)
        if isinstance(outcome, Answer):
            return ThreadResult(text, "answered", state.round)
    return ThreadResult(text, "max_rounds", state.round)
