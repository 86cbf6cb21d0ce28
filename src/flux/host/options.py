"""The options of a run: all that may differ between two runs of one host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from flux.envelope.approval import Approver
from flux.envelope.modes import Mode
from flux.envelope.services import Event
from flux.envelope.settings import Settings
from flux.envelope.steering import Person
from flux.host.catalogue import Catalogue
from flux.journal.records import RequestKey
from flux.media import File
from flux.ops.apps import AppBus
from flux.values import Object

if TYPE_CHECKING:
    from flux.host.run import Run
    from flux.journal.records import Closed, Opened, Record
    from flux.journal.store import RunInfo

MAX_MODEL_CALLS = 50
EFFORTS = ("low", "medium", "high", "xhigh", "max")


class AgentHooks(Protocol):
    """What a Python agent does around the steps of one run."""

    async def screen(self, prompt: str, options: RunOptions) -> None:
        """Run the input guardrails, before the run is recorded."""

    def inputs(self, prompt: str, parts: Sequence[File], recent: Sequence[RunInfo]) -> Object:
        """The inputs of a turn that follows these runs of its session."""

    def record(self, opened: Opened) -> Opened:
        """The run's first record, with the agent's fields."""

    def check(self, records: Sequence[Record]) -> None:
        """Raises `UserError` unless this agent and context can go on with the run."""

    async def starting(self, run: Run) -> None:
        """Called before the first step that this process makes."""

    async def closing(self, run: Run, closed: Closed) -> None:
        """Called just before the run's end, or its parking, is recorded."""

    async def stopped(self, run: Run) -> None:
        """Called last, however the run has stopped."""


class RunOptions(Struct, frozen=True, kw_only=True):
    """The options of one run. Make them from the host's: `replace(host.options, caller=name)`."""

    caller: str
    """Who starts the run, or answers it. A resumed run keeps the caller that it had."""
    settings: Settings
    listener: Callable[[Event], None]
    approver: Approver | None = None
    person: Person | None = None
    """Who can steer a turn, and is asked whether it may go past `max_model_calls`."""
    assume_yes: bool = False
    mode: Mode | None = None
    """With None, a new run takes the configured mode, and a resumed run the one that it had."""
    unattended: str | None = None
    """With no approver and no `assume_yes`, a call that asks is denied with this advice."""
    catalogue: Catalogue | None = None
    """The operations that the run can call, in place of the host's."""
    app: AppBus | None = None
    """The app that an app's run emits to and sends through."""
    agent: str | None = None
    """The registered Python agent that takes a turn, in place of the coding agent."""
    claims: Object = {}
    """What is known of the caller besides the name. An agent's run records it, for its context."""
    hooks: AgentHooks | None = None
    """Those of one run of a Python agent, whose operations are in `catalogue`."""
    origin: str | None = None
    """The service that accepts the run, and resumes it after a restart."""
    request: RequestKey | None = None
    """The idempotency key of the request that starts or resumes the run."""
    approval_ms: int | None = None
    """How long each request for approval may wait. A resumed run keeps the limit that it had."""
    effort: str | None = None
    max_model_calls: int = MAX_MODEL_CALLS
    """For a turn. A flow has its own budgets."""
    max_cost: float | None = None
