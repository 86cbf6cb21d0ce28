"""The plan: a checklist that the model keeps up to date, and a screen shows."""

from flux.envelope.operation import Call, Operation, parameters, typed
from flux.loop.names import PLAN
from flux.values import Json

_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


def checklist(steps: Json) -> str:
    return "\n".join(f"{_MARKS[it['status']]} {' '.join(it['step'].split())}" for it in steps)


async def _update(call: Call) -> Json:
    return call.arguments["steps"]


UPDATE_PLAN = Operation(
    name=PLAN,
    description="Show the user your whole plan for a long task. Update it along with other calls.",
    schema=parameters(
        steps=typed(
            "array",
            "In order.",
            maxItems=50,
            items={
                "type": "object",
                "properties": {
                    "step": {"type": "string"},
                    "status": {"type": "string", "enum": list(_MARKS)},
                },
                "required": ["step", "status"],
            },
        )
    ),
    effects=frozenset(),
    internal=True,
    perform=_update,
    view=lambda value, arguments: "Noted.",
)
