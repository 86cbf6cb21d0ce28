"""The state of one SDK run. No two runs share any of it but the bus."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from flux.config import FluxConfig
from flux.context import RunContext
from flux.exceptions import Denied, GuardrailTripwireError, LimitReached, MaxTurnsExceeded, RunError
from flux.host.host import Host
from flux.host.options import RunOptions
from flux.journal.records import MODEL_CALL, Finished, Record
from flux.loop.history import History
from flux.middleware.base import Middleware
from flux.sdk.stream import StreamQueue
from flux.sdk.telemetry import Telemetry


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
    turns: int = 0
    instructions: str = ""
    """Those last recorded."""
    history: History | None = None
    """Kept for the result, since a journal drops its views when its run ends."""
    failure: Exception | None = None

    def fail(self, error: Exception) -> RunError:
        """What ends the run on the record. The error is kept, to be raised as it was."""
        self.failure = error
        kind = RunError
        if isinstance(error, MaxTurnsExceeded | GuardrailTripwireError):
            kind = LimitReached if isinstance(error, MaxTurnsExceeded) else Denied
        return kind(str(error) or type(error).__name__)


def turns_in(records: Sequence[Record]) -> int:
    """How many replies agents have had. A summary is no turn, nor is a request that failed."""
    replies = (each for each in records if isinstance(each, Finished) and each.op == MODEL_CALL)
    return sum(not reply.error and "agent" in (reply.input or {}) for reply in replies)
