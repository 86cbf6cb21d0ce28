"""A tool call as the parent of the runs that its code starts.

The tool's code finds it in a context variable, which follows it into tasks and into its thread.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from flux.context import ToolContext
from flux.exceptions import UserError
from flux.sdk.conversation import Input
from flux.sdk.results import RunResult, StreamResult

if TYPE_CHECKING:
    from flux.agent import Agent
    from flux.envelope.operation import Call
    from flux.sdk.agents import ResolvedAgent
    from flux.sdk.state import AgentRunState
    from flux.streaming.events import StreamEvent

current_call: ContextVar[ParentCall | None] = ContextVar("current_call", default=None)


class ChildStopped(BaseException):
    """Unwinds a tool whose child run has parked. `except Exception` lets it pass."""


class ParentCall:
    def __init__(self, state: AgentRunState, agent: ResolvedAgent, call: Call) -> None:
        self.state, self.agent, self.call = state, agent, call
        self.loop = asyncio.get_running_loop()
        self._context = copy_context()
        self.children: list[asyncio.Task[RunResult]] = []
        self.steps: set[str] = set()
        """Those of the children."""
        self.stops: list[Exception] = []
        """What children raised that stops the whole run, such as `Parked`."""
        self.has_ended = False

    async def run_child(self, agent: Agent, input: Input, options: Any = None) -> RunResult:
        """Run the agent under this call, from any thread. `options` are those of `Runner.run`."""
        if asyncio.get_running_loop() is not self.loop and not self.has_ended:
            on_our_loop = self.run_child(agent, input, options)
            return await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(on_our_loop, self.loop)
            )
        if self.has_ended:
            raise UserError(
                f"the call of {self.call.operation.name} has ended, so it can start no run;"
                " await the run inside the tool"
            )
        if self.stops:
            raise ChildStopped
        from flux.sdk.child_runs import ChildRun

        child = ChildRun(self, agent, input, options)
        # A thread that the tool started itself has none of the run's context variables.
        context = None if current_call.get() is self else self._context.copy()
        self.children.append(task := asyncio.create_task(child.run(), context=context))
        return await task

    def stream_child(self, agent: Agent, input: Input, options: Any) -> StreamResult:
        """The answer comes as one event. The child's calls are reported with its parent's."""
        from flux.streaming.events import TextDeltaEvent

        async def events() -> AsyncIterator[StreamEvent]:
            result = await self.run_child(agent, input, options)
            stream.current_agent = result.last_agent or agent
            yield TextDeltaEvent(result.messages[-1].content or "")
            stream.result = result

        stream = StreamResult(agent, events())
        return stream

    async def end(self, *, cancel: bool) -> None:
        """Wait for the children that the tool left running, so that none outlives its step."""
        running = [task for task in self.children if not task.done()]
        self.has_ended = True
        for task in running if cancel else ():
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def parent_call(context: Any = None) -> ParentCall | None:
    """The tool call that this code runs in, or whose `ToolContext` it has passed as `context`."""
    given: ParentCall | None = context._call if isinstance(context, ToolContext) else None
    return given or current_call.get()


def refuse_to_block(context: Any) -> None:
    """A child runs on its parent's event loop, which `run_sync` in an async tool would block."""
    parent = parent_call(context)
    if parent and parent.loop is asyncio._get_running_loop():
        raise UserError("an async tool cannot call Runner.run_sync; use `await Runner.run(…)`")
