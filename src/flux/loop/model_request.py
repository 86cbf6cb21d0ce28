"""The model call of one round: its request, made to fit the model's context window."""

from collections.abc import Iterable

from flux.envelope.operation import Operation
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import LimitReached, RunError
from flux.journal.journal import Journal
from flux.journal.records import Decided, Finished
from flux.loop import compaction
from flux.loop.history import History
from flux.loop.intent import tool_named
from flux.loop.state import LoopState
from flux.loop.truncation import READ_RESULT, fitted_messages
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
from flux.ops.ai.model_call import ModelReply, ask_model
from flux.values import Object, to_json

_LEAST_CONVERSATION = 200
"""In tokens. With less room than this, compacting cannot help."""


async def request_reply(run: RunServices, site: CallSite, state: LoopState) -> ModelReply:
    """The model's reply to the conversation so far, which is compacted first if it is crowded."""
    history, thread, here = run.journal.view(History), state.thread, site.at("model")
    tools, tools_size = _offer(run, site, state)
    bare = ModelRequest([], site.profile.system_prompt, tools)
    window, problem, is_crowded = 0, None, False
    if run.journal.find(Finished, here.step) is None:
        run.steering.deliver(site, thread)
        conversation = history.thread(thread)
        overhead = tokens_in(bare.system_prompt) + tools_size
        await look_up_window(run, site, overhead + conversation.size()[0])
        # A Python agent's middleware may yet shorten the request, so there the server decides.
        problem = None if state.agent else _lack_of_room(run, site, thread, bare)
        window = window_at(run, site)
        is_crowded = not problem and compaction.is_crowded(conversation, window, overhead)
    if is_crowded or run.journal.find(Decided, site.step_of(compaction.COMPACT)):
        await compaction.compact(run, site.at(compaction.COMPACT), thread)

    def request() -> ModelRequest:
        if problem:
            raise LimitReached(problem)
        conversation = history.thread(thread)
        # An agent whose own tool has the name `read_result` could not read the rest of a cut.
        may_cut = READ_RESULT.name not in site.operations
        messages = fitted_messages(conversation, window) if may_cut else conversation.messages
        if state.agent and messages is not conversation.messages:
            bare.tools = [*tools, _definition(READ_RESULT)]
        bare.messages = list(messages)
        return bare

    about: Object = {"thread": thread, "round": state.round}
    if state.agent:
        return await ask_model(run, here, {"agent": state.agent, **about}, request)
    about = {"stage": site.profile.stage, **about, "tools": state.tools}
    return await ask_model(run, here, about, request)


def may_try_again(run: RunServices, site: CallSite, state: LoopState, error: RunError) -> bool:
    """Whether the request was only too long. If so, the next round makes a shorter one."""
    is_too_long = not isinstance(error, LimitReached) and is_overflow(str(error))
    is_last = state.overflows >= compaction.MOST_OVERFLOWS or state.round == site.profile.max_rounds
    if not is_too_long or is_last:
        return False
    if state.agent and not run.journal.find(Decided, site.step_of("overflow")):
        conversation = run.journal.view(History).thread(state.thread)
        # With no such record, the run that is replayed ended here.
        if run.journal.replaying or not compaction.can_shrink(conversation):
            return False
    compaction.learn_from_refusal(run, site, state.thread)
    return True


def _agents_offers(journal: Journal) -> dict[tuple[str, str], tuple[list[ToolDef], int]]:
    """A view of the run: what each Python agent is offered on a thread, which never changes."""
    return {}


def _offer(run: RunServices, site: CallSite, state: LoopState) -> tuple[list[ToolDef], int]:
    """The tools on offer, and the tokens that they take.

    A Python agent gets `read_result` only with a result that was cut.
    """
    if state.agent:
        offers = run.journal.view(_agents_offers)
        if (key := (state.thread, state.agent)) not in offers:
            offers[key] = _measured(tool for tool in site.operations.values() if tool.group)
        return offers[key]
    offered = [tool for name in state.tools if (tool := tool_named(site, name))]
    if offered and READ_RESULT not in offered:
        offered.insert(0, READ_RESULT)
    return _measured(offered)


def _measured(tools: Iterable[Operation]) -> tuple[list[ToolDef], int]:
    definitions = [_definition(tool) for tool in tools]
    return definitions, tokens_in(to_json(definitions))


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
    server = server_of(run.model(site.profile.model)) if window.remedy else None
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
