"""The mock model. Its reply depends on the request alone, so a turn can resume anywhere."""

from collections.abc import AsyncIterator, Set

from flux.models.base import ModelRequest, ModelResponse, StreamChunk, ToolCall, collect
from flux.models.mock.ai_ops import DISCLAIMER, operation_reply
from flux.models.mock.edit import Edit, requested_edit
from flux.models.mock.schema_examples import example_of
from flux.models.mock.survey import Survey
from flux.models.mock.task import Call, Task
from flux.models.offline import reply_chunks
from flux.values import to_json


class MockModel:
    """Writes or appends to a file when asked to, and otherwise describes the workspace."""

    async def complete(self, request: ModelRequest) -> ModelResponse:
        return await collect(self.stream(request))

    async def stream(self, request: ModelRequest) -> AsyncIterator[StreamChunk]:
        reply = operation_reply(request) or _turn_reply(request)
        text, proposed = (reply, []) if isinstance(reply, str) else ("", reply)
        calls = [
            ToolCall(f"mock_{len(request.messages)}_{index}", call.name, to_json(call.input))
            for index, call in enumerate(proposed)
        ]
        for chunk in reply_chunks(text, calls):
            yield chunk


def _turn_reply(request: ModelRequest) -> str | list[Call]:
    task = Task.current(request.messages)
    offered = {tool.name for tool in request.tools or ()}
    edit = requested_edit(task.prompt)
    reply = _edit(edit, task, offered) if edit else _survey(task, offered)
    if not isinstance(reply, str):
        return reply
    if request.output_schema:
        return to_json(example_of(request.output_schema, DISCLAIMER))
    return f"{DISCLAIMER}\n\n{reply}"


def _edit(edit: Edit, task: Task, offered: Set[str]) -> str | list[Call]:
    if result := task.last_result(edit.operation):
        return edit.report(result)
    intent = _declare(task, offered, edit.summary, "workspace.write")
    if edit.operation in offered:
        return [*intent, edit.call]
    return intent or f"I was not offered `{edit.operation}`, so I have not changed {edit.path}."


def _survey(task: Task, offered: Set[str]) -> str | list[Call]:
    survey, summary = Survey(task), "Survey the project's name, layout and tests"
    intent = _declare(task, offered, summary, "workspace.read")
    if calls := [call for call in survey.remaining_calls() if call.name in offered]:
        return [*intent, *calls]
    if task.last_result("glob"):
        return survey.report()
    return intent or (
        "I was not offered `glob`, so I have seen no files and can say nothing about them."
    )


def _declare(task: Task, offered: Set[str], summary: str, group: str) -> list[Call]:
    """The call that declares the task's intent, unless that is impossible or has been done."""
    if "declare_intent" not in offered or task.last_result("declare_intent"):
        return []
    return [Call("declare_intent", {"summary": summary, "capabilities": [group]})]
