"""What a program gives for one run of an agent, and the checks of it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from flux.agent import Agent
from flux.config import FluxConfig
from flux.envelope.approval import Approver
from flux.exceptions import (
    ConfigurationError,
)
from flux.host.flux import Flux
from flux.middleware.base import Middleware
from flux.models.base import Model
from flux.sdk.agents import require
from flux.sdk.state import Principal

if TYPE_CHECKING:
    from flux.sessions.base import Session
    from flux.tracing.base import Tracer

_log = logging.getLogger("flux")


class Options(Struct, frozen=True, kw_only=True):
    """The keywords of `Runner.run`, and the runner's own middleware."""

    context: Any = None
    config: FluxConfig | None = None
    session: Session | None = None
    model: Model | str | None = None
    host: Flux | None = None
    caller: str | None = None
    secrets: Mapping[str, str] | None = None
    approver: Approver | None = None
    tracer: Tracer | None = None
    middleware: Sequence[Middleware] = ()
    make_context: Callable[[Principal], Any] | None = None
    """A served agent's, in place of `context`."""


def tracer_for(agent: Agent, options: Options, config: FluxConfig) -> Tracer | None:
    tracer = agent.tracer if options.tracer is None else options.tracer
    if tracer is None and config.tracing_enabled:
        from flux.tracing.console import ConsoleTracer

        return ConsoleTracer()
    return tracer


def check_options(options: Options, tracer: Tracer | None) -> None:
    if options.session is not None:
        require(options.session, "a session", "get_messages", "add_messages")
    if options.approver is not None:
        require(options.approver, "an approver", "review")
    if tracer is not None:
        require(tracer, "a tracer", "start_span", "flush")
    for middleware in options.middleware:
        require(middleware, "a middleware", "process")


def set_log_level(level: str) -> None:
    """The usual level leaves the logger as the program has set it up."""
    if level != FluxConfig.log_level:
        try:
            _log.setLevel(level.upper())
        except ValueError:
            raise ConfigurationError(f"log_level is {level!r}, not a level of `logging`") from None
