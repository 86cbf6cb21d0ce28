"""`Runner`, which runs agents. It has no loop: a run is `direct.flux`, on a host."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextvars import copy_context
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from flux.agent import Agent
from flux.config import FluxConfig
from flux.envelope.approval import Approver
from flux.envelope.recovery import Settled
from flux.events.bus import finish_handlers
from flux.host.answers import answer_of
from flux.host.flux import Flux
from flux.middleware.base import Middleware
from flux.models.base import Model
from flux.sdk.agent_run import AgentRun
from flux.sdk.conversation import Input, messages_of
from flux.sdk.options import Options
from flux.sdk.parent_call import parent_call, refuse_to_block
from flux.sdk.results import RunResult, StreamResult

if TYPE_CHECKING:
    from flux.sessions.base import Session
    from flux.streaming.events import StreamEvent
    from flux.tracing.base import Tracer

__all__ = ["RunResult", "Runner", "StreamResult"]

P = ParamSpec("P")
R = TypeVar("R")


class _also_static(Generic[P, R]):
    """A method that can be called on the class too, where it has a plain `Runner()`."""

    def __init__(self, method: Callable[Concatenate[Runner, P], R]) -> None:
        self._method = method

    def __get__(self, runner: Runner | None, owner: type[Runner]) -> Callable[P, R]:
        return MethodType(self._method, runner or owner())


class Runner:
    """A runner of agents. `middlewares` wrap every model call, outside those of the agent."""

    def __init__(
        self, middlewares: Sequence[Middleware] | None = None, *, tracer: Tracer | None = None
    ) -> None:
        self.middlewares, self.tracer = list(middlewares or ()), tracer

    @_also_static
    async def run(
        self,
        /,
        agent: Agent,
        input: Input,
        *,
        context: Any = None,
        config: FluxConfig | None = None,
        session: Session | None = None,
        model: Model | str | None = None,
        host: Flux | None = None,
        caller: str | None = None,
        secrets: Mapping[str, str] | None = None,
        approver: Approver | None = None,
        tracer: Tracer | None = None,
    ) -> RunResult:
        """Run until the agent answers, or until the run parks in the `host`'s store."""
        options = self._options(
            context=context,
            config=config,
            session=session,
            model=model,
            host=host,
            caller=caller,
            secrets=secrets,
            approver=approver,
            tracer=tracer,
        )
        if parent := parent_call(context):
            return await parent.run_child(agent, input, options)
        return await AgentRun(agent, options).start(messages_of(input))

    @_also_static
    def run_sync(self, /, agent: Agent, input: Input, **kwargs: Any) -> RunResult:
        """As `run`. Inside a running event loop it blocks that loop, and works in a thread."""

        async def to_the_end() -> RunResult:
            try:
                return await self.run(agent, input, **kwargs)
            finally:
                await finish_handlers()

        refuse_to_block(kwargs.get("context"))
        if asyncio._get_running_loop() is None:
            return asyncio.run(to_the_end())
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as thread:
            context = copy_context()
            return thread.submit(lambda: context.run(asyncio.run, to_the_end())).result()

    @_also_static
    async def run_streamed(self, /, agent: Agent, input: Input, **kwargs: Any) -> StreamResult:
        """As `run`, an event at a time. A failure gives an `ErrorEvent`, and is then raised."""
        if parent := parent_call(kwargs.get("context")):
            return parent.stream_child(agent, input, self._options(**kwargs))
        run, messages = AgentRun(agent, self._options(**kwargs), streamed=True), messages_of(input)
        return _streamed(agent, run, lambda: run.start(messages))

    @_also_static
    async def resume(
        self,
        /,
        agent: Agent,
        session_id: str,
        *,
        host: Flux,
        approve: bool | None = None,
        reason: str | None = None,
        resolve: Settled | None = None,
        step: str | None = None,
        **kwargs: Any,
    ) -> RunResult:
        """Go on with a run that parked or crashed, in any process. `agent` is its first.

        It takes the keywords of `run`. `caller` is who answers; the run keeps its own.
        """
        run = AgentRun(agent, self._options(host=host, **kwargs))
        answer = answer_of(
            run.hooks.options.caller, approve=approve, reason=reason, resolve=resolve
        )
        return await run.resume(session_id, answer, step)

    @_also_static
    async def resume_streamed(
        self,
        /,
        agent: Agent,
        session_id: str,
        *,
        host: Flux,
        approve: bool | None = None,
        reason: str | None = None,
        resolve: Settled | None = None,
        step: str | None = None,
        **kwargs: Any,
    ) -> StreamResult:
        """As `resume`, an event at a time. What the run did before is not given again."""
        run = AgentRun(agent, self._options(host=host, **kwargs), streamed=True)
        answer = answer_of(
            run.hooks.options.caller, approve=approve, reason=reason, resolve=resolve
        )
        return _streamed(agent, run, lambda: run.resume(session_id, answer, step))

    def _options(self, tracer: Tracer | None = None, **given: Any) -> Options:
        tracer = self.tracer if tracer is None else tracer
        return Options(tracer=tracer, middleware=self.middlewares, **given)


def _streamed(
    agent: Agent, run: AgentRun, execute: Callable[[], Coroutine[Any, Any, RunResult]]
) -> StreamResult:
    """The run begins when its stream is first read, and is cancelled if that is closed."""
    from flux.streaming.events import AgentUpdatedEvent, ErrorEvent

    async def events() -> AsyncIterator[StreamEvent]:
        queue = run.hooks.queue
        assert queue
        task = asyncio.create_task(execute())
        task.add_done_callback(lambda task: queue.put(None))
        try:
            async for event in queue.read():
                if isinstance(event, AgentUpdatedEvent):
                    stream.current_agent = run.hooks.current.agent
                yield event
            if error := task.exception():
                message = run.host.secrets.redact(str(error))
                yield ErrorEvent(message, {"type": type(error).__name__})
            stream.result = task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    stream = StreamResult(agent, events())
    return stream
