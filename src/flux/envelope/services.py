"""`RunServices`, which an operation reaches as `call.run`, and the events that a run emits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Protocol, TypeAlias

from msgspec import Struct

from flux.journal.records import Record, Registered

if TYPE_CHECKING:
    from flux.envelope.approval import Approvals
    from flux.envelope.batch import Batches
    from flux.envelope.dispatcher import Dispatcher
    from flux.envelope.gate import Gate
    from flux.envelope.operation import Operation
    from flux.envelope.settings import Settings
    from flux.envelope.site import CallSite
    from flux.envelope.steering import Steering
    from flux.journal.journal import Journal
    from flux.models.base import Model
    from flux.secrets.registry import Secrets
    from flux.system.base import System


class TextDelta(Struct, frozen=True):
    """Some of a model's reply as it arrives, redacted. The journal keeps only the whole."""

    step: str
    text: str


class Retrying(Struct, frozen=True):
    """A model call is being retried. Discard the text that it has streamed."""

    step: str
    why: str


class OutputTail(Struct, frozen=True):
    """The end of what a running command has printed, redacted. Each replaces the one before."""

    step: str
    stdout: str
    stderr: str


Event: TypeAlias = Record | TextDelta | Retrying | OutputTail
"""What a run's listeners receive: each new record, and the progress of calls."""


class Registry(Protocol):
    """The registered ops of one run."""

    @property
    def can_save(self) -> bool:
        """Whether the host has a Flux home, for global ops."""

    def check(self, entry: Registered, site: CallSite, *, replaces: bool) -> None:
        """Raises `InvalidProgram` unless it may be installed from this site."""

    def install(self, entry: Registered, site: CallSite) -> None:
        """Make the op callable for this run and, if that is its scope, for the session."""

    def save(self, name: str, source: str) -> None:
        """Write a global op's file. Raises `UserError` if that fails."""


class RunServices(Protocol):
    """The parts of a run that an operation may use. The host's `Run` implements it."""

    @property
    def catalogue(self) -> Mapping[str, Operation]:
        """The host's operations, and those that are registered for this run so far."""

    @property
    def registry(self) -> Registry: ...
    @property
    def system(self) -> System: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def secrets(self) -> Secrets: ...
    @property
    def journal(self) -> Journal: ...
    @property
    def gate(self) -> Gate: ...
    @property
    def approvals(self) -> Approvals: ...
    @property
    def dispatcher(self) -> Dispatcher: ...
    @property
    def batches(self) -> Batches: ...
    @property
    def steering(self) -> Steering: ...

    def model(self, name: str | None = None) -> Model:
        """The named model, or the run's. Raises `ConfigurationError` without one, or its key."""

    def user_files(self, pattern: str) -> Mapping[str, Callable[[], str]]:
        """A reader for each matching file in the user's Flux home, by its path there."""

    def emit(self, event: Event) -> None: ...
