"""What a chat shows and asks. All text in here is inert, so a view can print it as it is.

A view is driven on the event loop, and is asked one thing at a time.
"""

from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

from flux.envelope.recovery import Settled


class Said(Struct, frozen=True):
    """The person's words. If `text` is only a part of them, `length` is that of the whole."""

    text: str
    length: int | None = None


class Reply(Struct, frozen=True):
    """A model's Markdown so far. One that `is_done` with no text is retracted."""

    key: str
    text: str
    is_done: bool
    agent: str | None = None


class Step(Struct, frozen=True):
    """A call of `op` on `subject`. `result` is a few words, and `output` is there to unfold."""

    key: str
    op: str
    subject: str
    state: Literal["running", "done", "failed"]
    result: str = ""
    output: str = ""
    agent: str | None = None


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
"""One with a `key` takes the place of the last with that key. `agent` is a sub-agent's role."""


class Proposed(Struct, frozen=True):
    """An action that waits for approval: its whole `diff`, or else its whole input as `detail`."""

    title: str
    note: str
    diff: str = ""
    detail: str = ""


class Proposal(Struct, frozen=True):
    """`always` says what answering "always" would save, and is empty if that is not on offer.

    `warning` is the part of it that must be in sight when it is chosen.
    """

    actions: tuple[Proposed, ...]
    always: str = ""
    agent: str | None = None
    warning: str = ""


class Decision(Struct, frozen=True):
    """`reason` reaches the model."""

    choice: Literal["yes", "always", "no"]
    reason: str = ""


class Status(Struct, frozen=True):
    """`context` and `cost` are a few words each, or empty while there is nothing to say."""

    model: str
    context: str = ""
    cost: str = ""
    is_busy: bool = False
    queued: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " · ".join(filter(None, (self.model, self.context, self.cost)))


class Completion(Struct, frozen=True):
    """`text` takes the place of the last `replaces` characters."""

    text: str
    replaces: int
    about: str = ""


class View(Protocol):
    """Asking is cancelled with its turn. An answer of None leaves the run parked."""

    def show(self, entry: Entry) -> None: ...

    def clear(self) -> None:
        """Another session takes the place of the one that is shown."""

    def show_status(self, status: Status) -> None: ...

    async def ask_approval(self, proposal: Proposal) -> Decision | None: ...

    async def ask_question(self, question: str, options: tuple[str, ...]) -> str | None:
        """One of the options, or any other text."""

    async def ask_doubt(self, doubt: str) -> Settled | None: ...
