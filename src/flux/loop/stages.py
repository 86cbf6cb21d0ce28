"""The stages of the agent loop. They are containers that any flow can call, and no model sees.

Each imports its code when it is called, so that a flow that calls no model starts without it.
"""

from collections.abc import Awaitable, Callable
from importlib import import_module

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.exceptions import InvalidValue, RunError
from flux.lang.effects import Effect
from flux.values import Json, Object, to_text

_Perform = Callable[[Call], Awaitable[Json]]
_NAMES = {"type": "array", "items": {"type": "string"}}
_STATE = typed(
    "object",
    "The `state` of the step before.",
    properties={
        "thread": {"type": "string"},
        "round": {"type": "integer"},
        "capabilities": _NAMES,
        "tools": _NAMES,
        "asked": {"type": "array", "minItems": 2, "maxItems": 2},
    },
    required=["thread", "round", "capabilities", "tools"],
)
_BATCH = typed("object", "The `batch` of a step.")


def internal_step(name: str, description: str, perform: _Perform) -> Operation:
    """A step of Flux's own, which no model sees. It takes any arguments, and declares no effect."""
    return Operation(
        name=name,
        description=description,
        schema={"type": "object"},
        effects=frozenset(),
        internal=True,
        perform=perform,
    )


def _lazy(module: str, function: str) -> _Perform:
    """That function of a module of the loop, which is imported at its first call."""
    return lambda call: getattr(import_module(f"flux.loop.{module}"), function)(call)


async def _approve_batch(call: Call) -> Object:
    return await call.run.batches.approve(call.site, call.arguments["batch"])


async def _execute_batch(call: Call) -> Object:
    batch, receipt = call.arguments["batch"], call.arguments["receipt"]
    return await call.run.batches.execute(call.site, batch, receipt)


async def _present_results(call: Call) -> str:
    match call.arguments:
        case {"step": {"kind": "chat", "text": text}}:
            return to_text(text)
        case {"step": {"kind": "error", "message": message}}:
            raise RunError(message)
        case {"step": {"kind": "decision", "question": question}}:
            return to_text(question)
        case {"step": {"kind": kind}}:
            raise RunError(f"the loop ended at a step of kind {kind}, before the model answered")
        case {"approval": {"approved": approved, "by": by}}:
            return f"{by} {'approved' if approved else 'did not approve'} the batch."
    raise InvalidValue("present_results needs a stage's step, or the approval of a batch")


def _stage(*effects: Effect, returns: str = "object", **fields: Json) -> Operation:
    return Operation(
        container=True, internal=True, effects=frozenset(effects), returns=returns, **fields
    )


OPERATIONS = (
    _stage(
        "model",
        name="detect_intent",
        description="Open a turn with a call to the model, which has the session's tools so far.",
        schema=parameters(),
        perform=_lazy("turns", "detect_intent"),
    ),
    _stage(
        name="offer_tools",
        description="Open a turn with every tool on offer, and no call to the model.",
        schema=parameters(),
        perform=_lazy("turns", "offer_tools"),
    ),
    _stage(
        "model",
        name="explore",
        description="Let the model read until it answers, asks a question or proposes a batch.",
        schema=parameters(
            state=_STATE,
            report=optional(
                None, "The last batch's report, which the model gets from the journal."
            ),
            decision=optional(None, "The user's answer to the model's question."),
        ),
        perform=_lazy("turns", "explore"),
    ),
    _stage(
        "model",
        name="compact_history",
        description="Put a summary in place of the session's conversation, and give the summary.",
        schema=parameters(),
        returns="string",
        perform=_lazy("compaction", "compact_history"),
    ),
    _stage(
        name="approve_batch",
        description="Put a batch to the approver, and give the receipt.",
        schema=parameters(batch=_BATCH),
        perform=_approve_batch,
    ),
    _stage(
        name="execute_batch",
        description="Spend a receipt to run its batch, and give the report.",
        schema=parameters(batch=_BATCH, receipt=typed("object", "From approve_batch.")),
        perform=_execute_batch,
    ),
    _stage(
        name="present_results",
        description="Give the text that ends a turn, or fail with the step's error.",
        schema=parameters(
            step=optional("object", "The last step."), approval=optional("object", "A receipt.")
        ),
        returns="string",
        perform=_present_results,
    ),
)
