"""A bounded piece of the agent loop inside a flow, on the rounds and batches of a turn.

It has a conversation of its own, only the tools that it names, and one model call a round.
"""

from functools import partial

from msgspec.structs import asdict

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.exceptions import InvalidValue, RunError
from flux.interpreter.decisions import decide
from flux.interpreter.old_runs import is_old
from flux.lang.evaluate import Compiled, compile_formula
from flux.lang.semantics import MissingField, truthy
from flux.loop.names import SEGMENT
from flux.loop.resources import shipped
from flux.values import Json, Object, count


async def _segment(call: Call) -> Object:
    from flux.loop.threads import run_thread
    from flux.loop.tools import named_tools

    run, site, bound = call.run, call.site, int(call.arguments["max_rounds"])
    formula = call.arguments.get("until")
    lenient = is_old(run.journal.opened)
    until = None if formula is None else partial(_holds, compile_formula(formula, lenient))
    # What is offered depends on the policy, which may differ on resume.
    named = named_tools(site, call.arguments["tools"], SEGMENT)
    offered = (tool.name for tool in named if site.shows(tool) and run.gate.may_offer(site, tool))
    tools = decide(run.journal, site.at("tools"), lambda: list(offered))
    instructions = shipped("prompts/segment.md").format(rounds=count(bound, "round"))
    if site.profile.instructions:
        instructions = f"{site.profile.instructions}\n\n{instructions}"
    site = site.with_profile(stage=SEGMENT, system_prompt=instructions, max_rounds=bound)
    return asdict(await run_thread(run, site.narrowed(tools), tools, until))


def _holds(until: Compiled, values: list[Json], text: str) -> bool:
    try:
        return truthy(until({"it": values[-1] if values else None, "text": text}))
    except RunError as error:
        if isinstance(error, InvalidValue | MissingField) and not values:
            return False  # It needs an `it`, and no call of this round gave one.
        raise InvalidValue(f"{SEGMENT}: until: {error}") from None


OPERATIONS = (
    Operation(
        name=SEGMENT,
        description="Let the model work on a goal with tools. Gives {result, stopped, rounds}.",
        schema=parameters(
            goal=typed("string", "What to achieve.", pattern=r"\S"),
            tools=typed("array", "Operations or capabilities.", items={"type": "string"}),
            max_rounds=typed("integer", "The most model calls to make.", minimum=1),
            until=optional("string", "An expression of `it` and `text` that ends it early."),
        ),
        returns="object",
        effects=frozenset({"model"}),
        model_calls=None,
        container=True,
        perform=_segment,
    ),
)
