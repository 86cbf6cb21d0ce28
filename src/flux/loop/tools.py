"""Which operations a model may be shown, and the tool with which it asks the user."""

from collections.abc import Sequence

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.envelope.site import CallSite
from flux.exceptions import Denied, InvalidValue
from flux.models.codecs.tools import legal
from flux.system.base import System
from flux.values import Object, suggestion


async def on_offer(call: Call) -> list[Operation]:
    """What a model may be shown: all that could be permitted here, and fits the workspace."""
    run = call.run
    offered = [
        operation
        for operation in call.site.operations.values()
        if call.site.shows(operation) and run.gate.may_offer(call.site, operation)
    ]
    markers = {marker for operation in offered for marker in operation.requires_files}
    present = {marker for marker in markers if await _exists(run.system, marker)}
    return [
        op for op in offered if not op.requires_files or present.intersection(op.requires_files)
    ]


def named_tools(site: CallSite, wanted: Sequence[str], where: str) -> list[Operation]:
    """Those that are `wanted`, by name or by capability."""
    tools = [operation for operation in site.operations.values() if operation.group]
    known = {name for tool in tools for name in (tool.name, tool.group) if name}
    for name in wanted:
        if name in site.operations and name not in known:
            raise InvalidValue(f"{where}: {name} is never offered to a model")
        if name not in known:
            hint = suggestion(name, sorted(known))
            raise InvalidValue(f"{where}: there is no tool or capability '{name}'{hint}")
    return [tool for tool in tools if tool.name in wanted or tool.group in wanted]


def shown_name(name: str) -> str:
    """An operation's name as a provider's model sees it, such as `proc_run`."""
    return legal(name)


async def _exists(system: System, path: str) -> bool:
    try:
        return await system.exists(path)
    except Denied:  # It is a link, and that will do.
        return True


async def _ask(call: Call) -> Object:
    return {"question": call.arguments["question"], "options": call.arguments.get("options", [])}


ASK_USER = Operation(
    name="ask_user",
    description="Ask the user something that only they can decide, and wait for the answer.",
    schema=parameters(
        question=typed("string", "The question.", minLength=1),
        options=optional("array", "Answers to choose from.", items={"type": "string"}),
    ),
    effects=frozenset(),
    internal=True,
    perform=_ask,
    polls=True,
    # The answer takes this result's place when it comes.
    view=lambda value, arguments: "The user did not answer.",
)
