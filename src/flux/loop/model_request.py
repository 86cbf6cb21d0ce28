"""The model call of one round: its request, made to fit the model's context window."""

from collections.abc import Sequence

from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import LimitReached, RunError
from flux.journal.records import Finished
from flux.loop import compaction
from flux.loop.history import History
from flux.loop.truncation import fitted
from flux.loop.window import look_up_window, model_window, window_at
from flux.models.base import Message, ModelRequest, ToolDef
from flux.models.context_window import (
    ASSUMED,
    estimate_tokens,
    is_overflow,
    server_of,
    tokens_in,
    tokens_of,
)
from flux.ops.ai.model_call import ask_model
from flux.values import Object, to_json

_LEAST_CONVERSATION = 200
"""In tokens. With less room than this, compacting cannot help."""


async def request_reply(
    run: RunServices,
    site: CallSite,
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
        if problem := _lack_of_room(run, site, thread, bare):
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


def may_try_again(
    run: RunServices, site: CallSite, thread: str, error: RunError, overflows: int
) -> bool:
    """Whether the request was only too long. If so, the next round makes a shorter one."""
    is_too_long = not isinstance(error, LimitReached) and is_overflow(str(error))
    if not is_too_long or overflows >= compaction.MOST_OVERFLOWS:
        return False
    compaction.learn_from_refusal(run, site, thread)
    return True


async def _needs_compaction(
    run: RunServices, site: CallSite, thread: str, bare: ModelRequest
) -> bool:
    """`bare` is the request without its messages."""
    overhead = tokens_in(f"{bare.system_prompt}{to_json(bare.tools)}")
    size = overhead + tokens_of(run.journal.view(History).messages(thread))
    await look_up_window(run, site, size)
    is_hopeless = _lack_of_room(run, site, thread, bare) is not None
    return not is_hopeless and compaction.is_crowded(run, site, thread, overhead)


def _lack_of_room(run: RunServices, site: CallSite, thread: str, bare: ModelRequest) -> str | None:
    """Why no request can fit, if compacting cannot make room in the window.

    Sizes are estimates, so in a close case a server that refuses what is too long decides.
    """
    window, unanswered = model_window(run, site), _unanswered(run, thread)
    if window.source != ASSUMED and (size := tokens_of(unanswered)) > window.tokens:
        return (
            f"the prompt cannot fit: your message takes about {size:,} tokens, and the model's"
            f" context window is {window}; put the text in a file, which the model can read in"
            f" parts{f', or {window.remedy}' if window.remedy else ''}"
        )
    server = server_of(run.model(site.model)) if window.remedy else None
    if not server or not (server.truncates or window_at(run, site) < window.tokens):
        return None
    fixed, asked = estimate_tokens(bare), estimate_tokens(ModelRequest(unanswered))
    if window.holds(fixed + max(asked, _LEAST_CONVERSATION)):
        return None
    message = f" your message about {asked:,} more," if asked > _LEAST_CONVERSATION else ""
    return (
        f"the prompt cannot fit: the instructions and tools alone take about {fixed:,} tokens,"
        f"{message} and the model's context window is {window}; {window.remedy}"
    )


def _unanswered(run: RunServices, thread: str) -> list[Message]:
    """The conversation's last message, if it is the user's."""
    latest = run.journal.view(History).thread(thread).messages[-1:]
    return [message for message in latest if message.role == "user"]


def _definition(tool: Operation) -> ToolDef:
    return ToolDef(tool.name, tool.description, tool.schema, strict=False)
