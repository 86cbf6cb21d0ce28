"""The model call of one round: its request, made to fit the model's context window."""

from collections.abc import Sequence

from flux.envelope.operation import Operation
from flux.envelope.run import Run
from flux.envelope.site import Site
from flux.exceptions import LimitReached, RunError
from flux.journal.records import Finished
from flux.loop import compaction
from flux.loop.history import History
from flux.loop.results import fitted
from flux.loop.window import look_up_window, model_window, window_at
from flux.models.base import ModelRequest, ToolDef
from flux.models.windows import estimate_tokens, is_overflow, tokens_in, tokens_of
from flux.ops.model import ask_model
from flux.values import Object, to_json

_LEAST_CONVERSATION = 200
"""In tokens. With less room than this, compacting cannot help."""


async def request_reply(
    run: Run,
    site: Site,
    stage: str,
    state: Object,
    instructions: str | None,
    offered: Sequence[Operation],
) -> Object:
    """The model's reply to the conversation so far."""
    tools, thread = state["tools"], state["thread"]
    definitions = [_definition(tool) for tool in offered]
    bare = ModelRequest([], instructions, definitions)

    def request() -> ModelRequest:
        if problem := _lack_of_room(run, site, bare):
            raise LimitReached(problem)
        messages = fitted(run.journal.view(History).messages(thread), window_at(run, site))
        return ModelRequest(messages, instructions, definitions)

    is_new = run.journal.find(Finished, site.at("model").step) is None
    # Asked even of a compaction that was begun, as the call after it needs the window.
    is_crowded = is_new and await _needs_compaction(run, site, thread, bare)
    if is_crowded or compaction.was_begun(run, site.at(compaction.COMPACT)):
        await compaction.compact(run, site.at(compaction.COMPACT), thread)
    about = {"stage": stage, "thread": thread, "round": state["round"], "tools": tools}
    return await ask_model(run, site.at("model"), about, request)


def may_try_again(run: Run, site: Site, thread: str, error: RunError, overflows: int) -> bool:
    """Whether the request was only too long. If so, the next round makes a shorter one."""
    is_too_long = not isinstance(error, LimitReached) and is_overflow(str(error))
    if not is_too_long or overflows >= compaction.MOST_OVERFLOWS:
        return False
    compaction.learn_from_refusal(run, site, thread)
    return True


async def _needs_compaction(run: Run, site: Site, thread: str, bare: ModelRequest) -> bool:
    """`bare` is the request without its messages."""
    overhead = tokens_in(f"{bare.system_prompt}{to_json(bare.tools)}")
    size = overhead + tokens_of(run.journal.view(History).messages(thread))
    await look_up_window(run, site, size)
    is_hopeless = _lack_of_room(run, site, bare) is not None
    return not is_hopeless and compaction.is_crowded(run, site, thread, overhead)


def _lack_of_room(run: Run, site: Site, bare: ModelRequest) -> str | None:
    """Why no request can fit, if the server's window leaves no room for a conversation."""
    window = model_window(run, site)
    if not window.remedy or window.holds((size := estimate_tokens(bare)) + _LEAST_CONVERSATION):
        return None
    return (
        f"the prompt cannot fit: the instructions and tools alone take about {size:,} tokens, and"
        f" the model's context window is {window}; {window.remedy}"
    )


def _definition(tool: Operation) -> ToolDef:
    return ToolDef(tool.name, tool.description, tool.schema, strict=False)
