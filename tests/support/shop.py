"""A module with a support agent, for `--agent shop:agent`."""

CARD = "/.well-known/agent-card.json"
INSTRUCTIONS = "Never mention the staff discount."
SOURCE = f'''
import asyncio
from pathlib import Path

from flux import Agent, ModelResponse, ToolCall, ToolContext, tool

asyncio.run(asyncio.sleep(0))


@tool(needs_approval=True)
def refund(ctx: ToolContext, order: int) -> str:
    """Pay an order back."""
    with (Path.home() / "paid").open("a") as ledger:
        print(order, "to", ctx.user_context, file=ledger)
    return f"paid {{order}}"


class Echo:
    async def complete(self, request):
        last = request.messages[-1]
        said = last.content if last.role == "user" else ""
        if said.endswith("refund"):
            return ModelResponse(tool_calls=[ToolCall("c", "refund", '{{"order": 7}}')])
        if said.endswith("tools"):
            return ModelResponse(content=" ".join(each.name for each in request.tools))
        return ModelResponse(content=" | ".join(str(each.content) for each in request.messages[1:]))


async def context_for(principal):
    return f"{{principal.name}} on {{principal.claims.get('plan')}}"


agent = Agent("support", "{INSTRUCTIONS}", Echo(), [refund])
'''


def install(project):
    project.write("shop.py", SOURCE)


def paid(project):
    ledger = project.folder / "paid"
    return ledger.read_text() if ledger.exists() else ""
