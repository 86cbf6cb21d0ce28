"""A server's tools are listed once each, however it ends its pages."""

import asyncio

import pytest
from mcp import types
from mcp.client._memory import InMemoryTransport
from mcp.server import Server as Served

from flux.integrations.mcp.client import Server


@pytest.mark.parametrize(
    "pages",
    [
        {None: ("a", ""), "": ("b", None)},
        {None: ("a", "2"), "2": ("b", ""), "": ("a", "2")},
    ],
)
def test_an_empty_cursor_is_followed_unless_it_starts_over(pages):
    async def list_tools(context, params):
        name, following = pages[params and params.cursor]
        tool = types.Tool(name=name, input_schema={"type": "object"})
        return types.ListToolsResult(tools=[tool], next_cursor=following)

    async def main():
        served = Served("pages", on_list_tools=list_tools)
        server = Server("pages", lambda _: InMemoryTransport(served), 20, lambda cause, _: cause)
        try:
            return [tool.name for tool in await server.tools()]
        finally:
            await server.aclose()

    assert asyncio.run(main()) == ["a", "b"]
