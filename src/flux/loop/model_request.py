"""The model call of one round: its request, made to fit the model's context window."""

from collections.abc import Sequence

from flux.envelope.operation import Operation
from flux.envelope.run import Run
from flux.envelope.site import Site
from flux.exceptions import RunError
from flux.journal.records import Finished
from flux.loop import compaction
from flux.loop.history import History
from flux.loop.results import READ_RESULT, fitted, window_at
from flux.models.base import ModelRequest, ToolDef
from flux.models.windows import is_overflow, tokens_in
from flux.ops.model import ask_model
from flux.values import Object, to_json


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

    def request() -> ModelRequest:
        whole = run.journal.view(History).messages(thread)
        messages = fitted(whole, window_at(run, site))
        is_missing = messages is not whole and READ_RESULT not in offered
        extra = [_definition(READ_RESULT)] if is_missing else []
        return ModelRequest(messages, instructions, definitions + extra)

    if compaction.was_begun(run, site.at(compaction.COMPACT)) or (
        run.journal.find(Finished, site.at("model").step) is None
        and compaction.is_crowded(
            run, site, thread, tokens_in(f"{instructions}{to_json(definitions)}")
        )
    ):
        await compaction.compact(run, site.at(compaction.COMPACT), thread)
    about = {"stage": stage, "thread": thread, "round": state["round"], "tools": tools}
    return await ask_model(run, site.at("model"), about, request)


def may_try_again(run: Run, site: Site, thread: str, error: RunError, overflows: int) -> bool:
    """Whether the request was only too long. If so, the next round makes a shorter one."""
    if not is_overflow(str(error)) or overflows >= compaction.MOST_OVERFLOWS:
        return False
    compaction.learn_from_refusal(run, site, thread)
    return True


def _definition(tool: Operation) -> ToolDef:
    return ToolDef(tool.name, tool.description, tool.schema, strict=False)
