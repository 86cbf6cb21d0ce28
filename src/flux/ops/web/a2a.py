"""`a2a.send`. Its subject is the agent's host, and what speaks A2A is loaded by the first call."""

from flux.envelope.operation import Call, Operation, optional, parameters, typed
from flux.ops.web.ops import host_of, shortened
from flux.values import Object


async def _send(call: Call) -> Object:
    from flux.ops.web.a2a_client import send

    return await send(call)


SEND = Operation(
    name="a2a.send",
    description=(
        "Send a message to another agent over A2A, and wait. Gives {text, state, task, context}."
        " If the state is input-required, the text is a question: send the answer with that task."
    ),
    schema=parameters(
        url=typed("string", "The agent's URL, or that of its card.", minLength=1),
        message=typed("string", "What to say.", minLength=1),
        task=optional("string", "The task whose question this answers."),
        context=optional("string", "The conversation to go on with."),
        secret=optional("string", "The name of the secret to send as a bearer token."),
    ),
    perform=_send,
    returns="object",
    group="web",
    effects=frozenset({"network", "send_external"}),
    risk="medium",
    idempotency="non_idempotent",
    subjects=host_of,
    view=shortened,
)
OPERATIONS = (SEND,)
