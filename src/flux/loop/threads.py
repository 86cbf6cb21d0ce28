"""Plays the rounds and batches of a turn on a conversation of its own, which nobody answers.

The thread is named after the container's step, and `History` opens it from that step's start.
"""

from collections.abc import Callable

from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.loop.model_request import may_try_again
from flux.loop.repeats import Repeating
from flux.loop.resources import shipped
from flux.loop.round import ask_round, follow_reply, read_values
from flux.ops.batches import carry_out
from flux.values import Json, Object


async def play_thread(
    run: RunServices,
    site: CallSite,
    stage: str,
    tools: list[str],
    instructions: str,
    bound: int,
    until: Callable[[list[Json], str], bool] | None = None,
) -> Object:
    """Gives the last text as `result`, why it `stopped`, and after how many `rounds`.

    `until` is given the values of a round's successful calls, and its text.
    """
    said, overflows = "", 0
    instructions = f"{instructions.strip()}\n\n{shipped('prompts/calls.md')}"
    for number in range(1, bound + 1):
        here = site.at(f"round:{number}")
        state = {"thread": site.step, "round": number, "capabilities": [], "tools": tools}
        try:
            reply = await ask_round(run, here, stage, state, instructions)
        except Repeating:
            return {"result": said, "stopped": "repeating", "rounds": number - 1}
        except RunError as error:
            if number == bound or not may_try_again(run, here, site.step, error, overflows):
                raise
            overflows += 1
            continue
        step, overflows = await follow_reply(run, here, reply, state), 0
        if step["kind"] == "error":
            raise RunError(f"{stage}: {step['message']}")
        values = read_values(run, here, reply)
        if step["kind"] == "batch":
            report = await carry_out(run, here, step["batch"])
            values += [act["value"] for act in report["actions"] if act["status"] == "done"]
        said = reply["text"] if reply["text"].strip() else said
        if until and until(values, reply["text"]):
            return {"result": said, "stopped": "until", "rounds": number}
        if step["kind"] == "chat":
            return {"result": said, "stopped": "answered", "rounds": number}
    return {"result": said, "stopped": "max_rounds", "rounds": bound}
