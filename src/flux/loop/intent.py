"""The typed intent, which decides the tools that a session's model sees.

Tools come first in the prefix that a provider caches. So a session's tools carry over from turn to
turn, and new ones are only ever added at the end.
"""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from flux.envelope.batch import Proposal
from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.envelope.services import RunServices
from flux.envelope.site import CallSite
from flux.exceptions import RunError
from flux.journal.records import DECLARE, Finished
from flux.loop.history import History
from flux.loop.plan import UPDATE_PLAN
from flux.loop.skill_tool import READ_SKILL
from flux.loop.state import LoopState
from flux.loop.tools import ASK_USER, on_offer, shown_name
from flux.loop.truncation import READ_RESULT
from flux.loop.window import window_at
from flux.ops.files import read
from flux.values import Object

_CODING = frozenset({"workspace.write", "process", "git"})
"""Capabilities that come together. Work that needs one soon needs the others, and adding them one
by one would miss the cache three times. The tool for a plan comes with them."""
_ROOMY_WINDOW = 32_000
"""In tokens. In a smaller window, room matters more than the cache."""


def opening_offer(
    call: Call, available: Sequence[Operation], *, everything: bool = False
) -> Object:
    """The `capabilities` and `tools` that a turn starts with.

    Those are the session's so far, less what is no longer permitted, and `workspace.read`.
    `available` is what `on_offer` gives.
    """
    run, site = call.run, call.site
    kept = [
        name
        for name in run.journal.view(History).current().tools
        if name in OWN_TOOLS or _is_permitted(run, site, name)
    ]
    held = {read.GROUP, *(site.operations[name].group for name in kept if name not in OWN_TOOLS)}
    granted = [operation for operation in available if everything or operation.group in held]
    own = [name for name in OWN_TOOLS if name != (DECLARE if everything else UPDATE_PLAN.name)]
    own.remove(READ_SKILL.name)  # The system prompt adds it, with the list of skills.
    return {
        "capabilities": _groups(granted),
        "tools": list(dict.fromkeys([*kept, *own, *(operation.name for operation in granted)])),
    }


def tool_named(site: CallSite, name: str) -> Operation | None:
    """What a model may name. It need not have been offered: policy decides what may run."""
    operation = site.scope.operations.get(name)
    return operation if operation and site.shows(operation) else OWN_TOOLS.get(name)


def widened(state: LoopState, intent: Object | None) -> LoopState:
    """The loop's state, with the intent's capabilities and tools after its own."""
    if not intent:
        return state
    return replace(
        state,
        capabilities=list(dict.fromkeys([*state.capabilities, *intent["capabilities"]])),
        tools=list(dict.fromkeys([*state.tools, *intent["tools"]])),
    )


async def declare_by_use(
    run: RunServices, site: CallSite, proposals: Sequence[Proposal], state: LoopState
) -> Object | None:
    """The intent that a reply implies by calling permitted operations that are not on offer."""
    if recorded := run.journal.find(Finished, site.step):
        return None if recorded.error else dict(recorded.value)
    declarations = (each.input.get("capabilities") for each in proposals if each.op == DECLARE)
    declared = [name for names in declarations if isinstance(names, list) for name in names]
    called = [
        site.operations[name]
        for name in dict.fromkeys(proposal.op for proposal in proposals)
        if name not in state.tools
        and _is_permitted(run, site, name)
        and site.operations[name].group not in declared
    ]
    if not called:
        return None
    summary = f"Call {', '.join(operation.name for operation in called)}"
    arguments = {"summary": summary, "capabilities": _groups(called)}
    try:
        return dict(await run.dispatcher.dispatch(site, DECLARE_INTENT, arguments))
    except RunError:
        return None  # The calls need no intent, and the next one implies it again.


def _is_permitted(run: RunServices, site: CallSite, name: str) -> bool:
    operation = site.operations.get(name)
    return bool(operation and site.shows(operation) and run.gate.may_offer(site, operation))


def _groups(operations: Iterable[Operation]) -> list[str]:
    return list(dict.fromkeys(operation.group for operation in operations if operation.group))


def _is_named(operation: Operation, names: Collection[str]) -> bool:
    """A model may name a capability by one of its tools."""
    return any(
        name in names for name in (operation.group, operation.name, shown_name(operation.name))
    )


async def _declare(call: Call) -> Object:
    wanted, available = call.arguments.get("capabilities", []), await on_offer(call)
    groups = _groups(operation for operation in available if _is_named(operation, wanted))
    own = []
    if _CODING.intersection(groups) and window_at(call.run, call.site) >= _ROOMY_WINDOW:
        own = [UPDATE_PLAN.name]
        groups = _groups(op for op in available if op.group in groups or op.group in _CODING)
    unknown = [name for name in wanted if not any(_is_named(op, [name]) for op in available)]
    intent = {
        "summary": call.arguments["summary"],
        "capabilities": groups,
        "unavailable": unknown,
        "tools": [operation.name for operation in available if operation.group in groups] + own,
    }
    return intent | {"available": _groups(available)} if unknown or not groups else intent


def _describe(intent: Object, arguments: Object) -> str:
    tools = ", ".join(map(shown_name, intent["tools"]))
    sentences = [f"You now have: {tools}." if tools else "That added no tools."]
    if intent["unavailable"]:
        sentences.append(f"Not available here: {', '.join(intent['unavailable'])}.")
    if "available" in intent:
        sentences.append(f"The capabilities are: {', '.join(intent['available']) or 'none'}.")
    return " ".join(sentences)


DECLARE_INTENT = Operation(
    name=DECLARE,
    description=(
        "Say what you mean to do, and get the tools of the capabilities that it needs."
        " It can share a reply with other calls."
    ),
    schema=parameters(
        summary=typed("string", "The task, in one sentence."),
        capabilities=optional("array", "The capabilities to add.", items={"type": "string"}),
    ),
    effects=frozenset(),
    internal=True,
    perform=_declare,
    view=_describe,
)

OWN_TOOLS = {
    tool.name: tool for tool in (READ_RESULT, READ_SKILL, DECLARE_INTENT, ASK_USER, UPDATE_PLAN)
}
"""The tools that belong to the loop itself, and to no capability."""
