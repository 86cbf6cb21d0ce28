"""What the operations of one SDK run share. No two runs share any of it but the bus."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from flux.config import FluxConfig
from flux.context import RunContext
from flux.exceptions import Denied, GuardrailTripwireError, LimitReached, MaxTurnsExceeded, RunError
from flux.host.host import Host
from flux.host.options import RunOptions
from flux.loop.history import History
from flux.middleware.base import Middleware
from flux.sdk.stream import StreamQueue
from flux.sdk.telemetry import Telemetry


class AgentRunState(Struct):
    """`instructions` are those last recorded. With an `outlet`, the run is streamed.

    `history` is kept for the result, since a journal drops its views when its run ends.
    """

    host: Host
    options: RunOptions
    context: RunContext[Any]
    config: FluxConfig
    watcher: Telemetry
    middleware: Sequence[Middleware]
    max_turns: int
    outlet: StreamQueue | None
    turns: int = 0
    instructions: str = ""
    history: History | None = None
    failure: Exception | None = None

    def fail(self, error: Exception) -> RunError:
        """What ends the run on the record. The error is kept, to be raised as it was."""
        self.failure = error
        kind = RunError
        if isinstance(error, MaxTurnsExceeded | GuardrailTripwireError):
            kind = LimitReached if isinstance(error, MaxTurnsExceeded) else Denied
        return kind(str(error) or type(error).__name__)
