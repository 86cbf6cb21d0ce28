"""A chat's view: the entries and prompts that it shows. Their text is escaped, so safe to print.

A view is driven on the event loop, and is asked one thing at a time.
"""

from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

from flux.envelope.recovery import Settled
from flux.values import Object


class Said(Struct, frozen=True):
    """The person's words."""

    text: str
    length: int | None = None
    """Of the whole, if `text` is only a part of it."""


class Reply(Struct, frozen=True):
    """A model's Markdown so far. One that `is_done` with no text is retracted."""

    key: str
    text: str
    is_done: bool
    agent: str | None = None


class Step(Struct, frozen=True):
    """A call of `op` on `subject`."""

    key: str
    op: str
    subject: str
    state: Literal["running", "done", "failed"]
    result: str = ""
    """A few words. `output` is there to unfold."""
    output: str = ""
    agent: str | None = None
    input: Object = {}
    """The call's arguments, which are redacted but not escaped."""


class Notice(Struct, frozen=True):
    text: str
    level: Literal["info", "warning", "error"] = "info"


class Table(Struct, frozen=True):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


class Diff(Struct, frozen=True):
    """A unified diff, of one file or several."""

    text: str


Entry: TypeAlias = Said | Reply | Step | Notice | Table | Diff
"""One with a `key` replaces the last with that key. `agent` is a sub-agent's role."""


class Proposed(Struct, frozen=True):
    """An action that waits for approval: its whole `diff`, or else its whole input as `detail`."""

    title: str
    note: str
    diff: str = ""
    detail: str = ""
    caution: str = ""
    """Why only a person can approve it, if so."""


class Proposal(Struct, frozen=True):
    """The actions that wait for one approval."""

    actions: tuple[Proposed, ...]
    always: str = ""
    """What answering "always" would save. Empty if that is not on offer."""
    agent: str | None = None
    warning: str = ""
    """The part of `always` that must be in sight when it is chosen."""


class Decision(Struct, frozen=True):
    """An answer to a proposal. The model is given its `reason`."""

    choice: Literal["yes", "always", "no"]
    reason: str = ""


class PlanStep(Struct, frozen=True):
    step: str
    status: Literal["pending", "in_progress", "completed"]


class Status(Struct, frozen=True):
    """The status line. A part is empty while there is nothing to say."""

    model: str
    context: str = ""
    cost: str = ""
    is_busy: bool = False
    queued: tuple[str, ...] = ()
    mode: str = ""
    """What runs unasked. It comes first, so that a narrow screen keeps it."""
    plan: tuple[PlanStep, ...] = ()
    """The model's latest. Each change is also shown as a `Notice`."""

    def __str__(self) -> str:
        return " · ".join(filter(None, (self.mode, self.model, self.context, self.cost)))


def ends_long_wait(before: Status, after: Status, busy_seconds: float) -> bool:
    """Whether to ring the bell: work has ended, and took long enough for a person to look away."""
    return before.is_busy and not (after.is_busy or after.queued) and busy_seconds >= 10


class Completion(Struct, frozen=True):
    """A suggestion, whose `text` stands for the last `replaces` characters."""

    text: str
    replaces: int
    about: str = ""


class View(Protocol):
    """A chat's screen. A prompt is cancelled with its turn, and None leaves the run parked."""

    def show(self, entry: Entry) -> None: ...

    def clear(self) -> None:
        """Another session replaces the one that is shown."""

    def show_status(self, status: Status) -> None: ...

    async def ask_approval(self, proposal: Proposal) -> Decision | None: ...

    async def ask_question(self, question: str, options: tuple[str, ...]) -> str | None:
        """One of the options, or any other text."""

    async def ask_doubt(self, doubt: str) -> Settled | None: ...

    async def ask_offer(self, offer: str) -> bool:
        """Yes or no. The person need not answer: any other line is submitted as usual."""
