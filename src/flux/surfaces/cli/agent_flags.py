"""`--agent` and `--context`, which put a Python agent in the place of the coding agent."""

from functools import wraps
from typing import Any

import click
from click.core import ParameterSource

from flux.exceptions import UserError
from flux.surfaces.cli.options import Handler

_CODING_AGENT_ONLY = ("loop", "skills", "effort", "max_model_calls", "check", "output_schema")


def agent_options(handler: Handler) -> Handler:
    """Put it above `host_options`, whose flags then hold the agent.

    The module is imported before any event loop runs, so it may call `asyncio.run`.
    """

    @click.option("--agent", metavar="MODULE:NAME", help="A Python agent, not the coding agent.")
    @click.option(
        "--context",
        "context_function",
        metavar="MODULE:NAME",
        help="Makes its context from the caller; by default its module's context_for.",
    )
    @wraps(handler)
    def command(agent: str | None, context_function: str | None, **options: Any) -> Any:
        if agent is None:
            if context_function is not None:
                raise UserError("--context goes with --agent")
            return handler(**options)
        ctx = click.get_current_context()
        for flag in ctx.command.params:
            is_given = ctx.get_parameter_source(flag.name or "") is ParameterSource.COMMANDLINE
            if flag.name in _CODING_AGENT_ONLY and is_given:
                raise UserError(f"{flag.opts[-1]} does not go with --agent, which has its settings")
        from flux.services.served_agent import import_agent

        return handler(agent=import_agent(agent, context_function), **options)

    return command
