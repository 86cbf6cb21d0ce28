"""One small session of each kind of run, as stored in tests/journal/formats/1-every-kind.

Each appends to the file `log.txt`, which asks. Only public doors are used, and the models decide
from the request alone, so the same programs can go on with those sessions in any later release.
"""

import json
from dataclasses import dataclass

from flux import Agent, Handoff, ModelResponse, ToolCall, tool

FLOW = """\
flow every
  parallel
    branch left
      read("notes")
    branch right
      glob("notes")
  done = ai_segment(goal: "Append as a segment", tools: ["read", "append"], max_rounds: 4)
  append(path: "log.txt", content: "flow ")
  return done.result
"""
APP = """\
channel cli

agent writer
  instructions "Be brief."
  tools ["append"]

trigger heard
  on "user_input"
  agent writer
"""
APP_PROMPT = 'append "app" to log.txt'


@dataclass
class Refunded:
    order: int


def _calls(*calls):
    made = [ToolCall(f"{name}_{n}", name, json.dumps(it)) for n, (name, it) in enumerate(calls)]
    return ModelResponse(tool_calls=made)


def _called(request):
    return [call.name for message in request.messages for call in message.tool_calls or ()]


class Coder:
    """Reads two things at once, appends, and answers. Asked to, it delegates that."""

    name = "coder"

    async def complete(self, request):
        prompt, called = request.messages[0].content, _called(request)
        if prompt == "Delegate":
            task = ("task", {"role": "worker", "task": "Append as a worker"})
            return ModelResponse("Delegated") if called else _calls(task)
        if not called:
            return _calls(("read", {"path": "notes"}), ("read", {"path": "notes", "limit": 1}))
        if "append" not in called:
            return _calls(("append", {"path": "log.txt", "content": f"{prompt.split()[-1]} "}))
        return ModelResponse("Appended")


class Desk:
    """Looks two orders up and hands off. Then it refunds, and answers wrongly before rightly."""

    name = "desk"

    async def complete(self, request):
        offered, called = [each.name for each in request.tools], _called(request)
        if "look_up" in offered:
            handoff = next(name for name in offered if name.startswith("transfer"))
            lookups = [("look_up", {"order": order}) for order in (1, 2)]
            return _calls((handoff, {})) if called else _calls(*lookups)
        if "refund" not in called:
            return _calls(("balance", {}), ("refund", {"order": 1}), ("balance", {}))
        is_repair = request.messages[-1].role == "user"
        return ModelResponse('{"order": 1}' if is_repair else "Refunded")


def support_agent(refunds):
    """The first of two agents. `refunds` is a list, which gets the order of each refund."""

    @tool(effects=["read"])
    def look_up(order: int) -> dict:
        return {"order": order, "paid": True}

    @tool(effects=["read"])
    def balance() -> int:
        return 100

    @tool(needs_approval=True, idempotent=True)
    def refund(order: int) -> str:
        refunds.append(order)
        return "refunded"

    billing = Agent("billing", model=Desk(), tools=[balance, refund], output_type=Refunded)
    handoff = Handoff(billing, billing, input_filter=lambda data: data)
    return Agent("front", model=Desk(), tools=[look_up], handoffs=[handoff])
