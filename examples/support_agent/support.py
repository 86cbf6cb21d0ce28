"""A shop's support agent. It looks at a customer's photo, finds the policy, and asks for a refund.

    flux serve --agent support:agent

Exchange holds the payment key and makes the call, once a manager has approved it at /inbox.
docs/sdk.md has the steps, under "A complete example".
"""

import asyncio
from dataclasses import dataclass

from flux import Agent, OnnxEmbedder, ToolContext, VectorMemory, tool
from flux.server import Principal

INSTRUCTIONS = """\
You answer the customers of a pottery shop, briefly and kindly.
Look up the customer's orders before you refund one, and never refund anyone else's.
A manager approves each refund, so do not say that one is paid until you have its result.
Follow the shop's policies. If none below applies, search for one, and never make one up."""

POLICIES = [
    "Pottery that arrives damaged is refunded in full, if the customer sends a photo.",
    "Delivery takes three to five working days, and is free above 50 euros.",
    "A gift card is valid for two years, and cannot be exchanged for cash.",
    "To change your password or email address, open Settings and then Account.",
]

memory = VectorMemory(embed=OnnxEmbedder())
asyncio.run(memory.shared.store_many(POLICIES))


@dataclass
class Order:
    id: int
    item: str
    cents: int


# In place of the shop's database. A key is the `sub` that its customer signs in with.
ORDERS = {
    "ana": [Order(1042, "Blue teapot", 4800)],
    "bob": [Order(1043, "Six mugs", 7200)],
}


def context_for(principal: Principal) -> list[Order]:
    """Each run's context. It comes from the sign-in, so no message can change whose it is."""
    return ORDERS.get(principal.name, [])


@tool(effects=["read"])
def my_orders(ctx: ToolContext) -> list[Order]:
    """List this customer's orders."""
    orders: list[Order] = ctx.user_context
    return orders


@tool(effects=["read"])
async def find_policy(topic: str) -> list[str]:
    """Search the shop's policies by meaning."""
    return [entry.content for entry in await memory.search(topic)]


agent = Agent(
    "support",
    INSTRUCTIONS,
    model="sonnet",
    # The policies that are near in meaning to the last message follow the instructions.
    memory=memory,
    # payments.toml defines the refund. It moves money, so it always waits for approval.
    tools=[my_orders, find_policy, "payments-refund-create"],
)
