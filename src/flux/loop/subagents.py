"""A sub-agent: a role that runs on a thread of its own inside its parent's run.

It is a container, so it has its parent's caller, approver, limits and meters, and at most its
scope. Nothing that it was set up with is worked out again on resume.
"""

from asyncio import Semaphore
from collections import defaultdict

from flux.envelope.operation import Call, Operation, parameters, typed
from flux.exceptions import LimitReached, RunError
from flux.journal.journal import Journal
from flux.journal.records import Started
from flux.loop.names import TASK
from flux.values import excerpt

MOST_AT_ONCE = 8
MOST_ROUNDS = 200


def _slots(journal: Journal) -> defaultdict[int, Semaphore]:
    """By depth, so that a sub-agent never waits for a slot that its own parent holds."""
    return defaultdict(lambda: Semaphore(MOST_AT_ONCE))


async def _task(call: Call) -> str:
    from flux.loop.subagent_setup import spawn
    from flux.loop.threads import run_thread

    run, role = call.run, call.arguments["role"]
    async with run.journal.view(_slots)[call.site.containers]:
        site, tools = await spawn(call, role)
        try:
            ending = await run_thread(run, site.with_profile(max_rounds=MOST_ROUNDS), tools)
            if ending.stopped == "repeating":
                raise LimitReached(f"{role} was stopped, as it kept repeating one call")
            if ending.stopped != "answered":
                raise LimitReached(f"{role} gave no answer in {MOST_ROUNDS} rounds, the limit")
        except RunError as error:
            error.args = (f"{error}{effects_of(call)}",)
            raise
    return ending.result


def effects_of(call: Call) -> str:
    """Whoever delegated must know of them, or may have them repeated."""
    made = [
        f"{record.op}({excerpt(record.input)})"
        for record in call.run.journal.records
        if isinstance(record, Started) and record.step.startswith(f"{call.site.step}/")
    ]
    return f"\nBefore that it had made these calls: {', '.join(made[-20:])}" if made else ""


OPERATIONS = (
    Operation(
        name=TASK,
        description=(
            "Give a task to a sub-agent, and get its answer."
            " Several at the start of one reply run at once."
        ),
        schema=parameters(
            role=typed("string", "Such as scout, planner, worker or reviewer.", maxLength=200),
            task=typed(
                "string", "All that it needs: it sees nothing else of yours.", pattern=r"\S"
            ),
        ),
        returns="string",
        group="agents",
        effects=frozenset({"model"}),
        model_calls=None,
        container=True,
        perform=_task,
    ),
)
