"""Registers a Python agent with a host, so that any driver can start and resume its runs.

    name = register_agent(host, agent, context=lambda principal: Customer(principal.name))
    options = replace(host.options, agent=name, caller="ana", claims={"tenant": "acme"})
    await host.prepare()
    options = await host.screen_input("Refund 7", options)
    outcome = await host.start_turn("Refund 7", options=options, session=session).execute()

- `host.resume(info, answer)` goes on with a run in any process that has registered the agent.
- `host.prepare` finds the tools that the agent names, and raises `UserError` for an unknown one.
- Each run has its own state. Its conversation is the journal's session.
- `screen_input` runs the input guardrails first, so that refused input is never stored. Its options
  are for that one turn. Without it they run inside the run, and no model sees what they refuse.
- `context` is called whenever a run starts or resumes, with the caller and `claims` that the run
  recorded at its start, and so never with an approver's.
- A new turn leaves a parked one waiting, so a session may have several unfinished runs. Another
  kind of turn withdraws it, and `Outcome.withdrawn` lists the requests.
- A run whose model is unavailable after an effect has the status `interrupted`, and its outcome
  is `failed`. It can be resumed until a new turn takes its place.
- `host.works_here(info)` is true in any folder for a run of an agent that has no workspace tools.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from flux.agent import Agent
from flux.config import FluxConfig
from flux.host.flux import Flux
from flux.host.host import Host
from flux.host.options import RunOptions
from flux.middleware.base import Middleware
from flux.models.base import Model
from flux.sdk.hooks import RunHooks
from flux.sdk.operations import names_tools, prepare_tools
from flux.sdk.options import Options
from flux.sdk.state import Principal

if TYPE_CHECKING:
    from flux.tracing.base import Tracer


def register_agent(
    host: Host,
    agent: Agent,
    *,
    context: Callable[[Principal], Any] | None = None,
    model: Model | str | None = None,
    config: FluxConfig | None = None,
    tracer: Tracer | None = None,
    middleware: Sequence[Middleware] = (),
) -> str:
    """Check the agent, and give the name for `RunOptions.agent`. `context` may be async."""
    options = Options(
        host=Flux._around(host),
        make_context=context,
        model=model,
        config=config,
        tracer=tracer,
        middleware=middleware,
    )

    def bind(served: RunOptions) -> RunOptions:
        return RunHooks(agent, options, served=served).options

    name = RunHooks(agent, options).current.key
    host.code.add_agent(
        name, bind, partial(prepare_tools, host, agent) if names_tools(agent) else None
    )
    return name
