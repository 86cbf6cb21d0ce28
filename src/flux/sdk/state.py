"""The state of one SDK run. No two runs share any of it but the bus."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from flux.config import FluxConfig
from flux.context import RunContext
from flux.exceptions import (
    Denied,
    FluxError,
    GuardrailTripwireError,
    LimitReached,
    MaxTurnsExceeded,
    RunError,
    Suspended,
)
from flux.host.host import Host
from flux.host.options import RunOptions
from flux.journal.records import MODEL_CALL, Finished, Record
from flux.journal.views.tool_calls import effect_calls
from flux.loop.history import History
from flux.middleware.base import Middleware
from flux.sdk.telemetry import Telemetry
from flux.values import Object

if TYPE_CHECKING:
    from flux.sdk.stream import StreamQueue


class Principal(Struct, frozen=True):
    """The caller of a served run, from whom its context is made."""

    name: str
    claims: Object = {}
    """What the server knew of the caller when the run began."""


class AgentRunState(Struct):
    """The state that a run's model calls, tools and guardrails share."""

    host: Host
    options: RunOptions
    context: RunContext[Any]
    config: FluxConfig
    telemetry: Telemetry
    middleware: Sequence[Middleware]
    max_turns: int
    stream: StreamQueue | None
    """Only a streamed run has one."""
    is_resumable: bool = False
    """Whether its journal outlives it."""
    shows_text: bool = False
    """Whether the host's observers get a reply's text as it arrives, with no `stream`."""
    turns: int = 0
    instructions: str = ""
    """Those last recorded."""
    history: History | None = None
    """Kept for the result, since a journal drops its views when its run ends."""
    failure: Exception | None = None
    parent: AgentRunState | None = None
    """A child run has one, and a `thread` and an `input` of its own."""
    thread: str = ""
    input: str = ""

    def fail(self, error: Exception) -> RunError:
        """What ends the run on the record. The error is kept, to be raised as it was."""
        self.failure = error
        kind = RunError
        if isinstance(error, MaxTurnsExceeded | GuardrailTripwireError):
            kind = LimitReached if isinstance(error, MaxTurnsExceeded) else Denied
        return kind(str(error) or type(error).__name__)

    def suspend_or_fail(self, error: Exception, records: Sequence[Record]) -> FluxError:
        """For a failure that may pass. A run that has had an effect or a request stays open."""
        failure = self.fail(error)
        if self.is_resumable and effect_calls(records):
            return Suspended(f"{failure}{Suspended.ADVICE}")
        return failure


def turns_in(records: Sequence[Record]) -> int:
    """How many replies agents have had. A summary is no turn, nor is a request that failed."""
    replies = (each for each in records if isinstance(each, Finished) and each.op == MODEL_CALL)
    return sum(not reply.error and "agent" in (reply.input or {}) for reply in replies)
