"""The records of a run. This module is the stored format: a change here is a change of format.

`step` is a structural path, unique within its run. Times are Unix milliseconds.
"""

import time
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct, field

from flux.changes import FileChange
from flux.exceptions import Interrupted, RunError, error_of
from flux.journal.saved import Saved
from flux.values import Json, Object

__all__ = [
    "Action",
    "Answered",
    "Approval",
    "Asked",
    "Charged",
    "Closed",
    "Decided",
    "Doubt",
    "Executed",
    "Failure",
    "Finished",
    "Frozen",
    "Kept",
    "Opened",
    "Question",
    "Receipt",
    "Record",
    "Replied",
    "Resumed",
    "Spent",
    "Started",
    "Subject",
    "Told",
    "ToolUse",
    "Withdrawn",
]

FORMAT = 1

Status: TypeAlias = Literal[
    "done", "failed", "denied", "cancelled", "awaiting", "awaiting_approval", "in_doubt"
]
How: TypeAlias = Literal["policy", "yes", "person"]
Lifetime: TypeAlias = Literal["turn", "session", "project", "global"]
"""The scopes of a registered op, from the shortest to the longest."""
ENDED = frozenset({"done", "failed", "denied", "cancelled"})

MODEL_CALL = "model.call"
"""The operation that every call to a model is."""

DECLARE = "declare_intent"
"""The operation that records an intent."""

CANCELLED = ":cancelled"
"""The step whose `Decided` record says that the whole run was cancelled."""

CONFIRM = "confirm"
"""What a `confirm` is called among the actions that are put to an approver."""


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Part(Struct, frozen=True, omit_defaults=True):
    """Something that records hold."""


class Subject(Part, frozen=True):
    """What a call touches: a path in the workspace, a command as a shell would quote it, or a host.

    A `url` is the one address that its operation ever calls, so rules on the web pass it by.
    No allow rule covers one that is not `plain`, since it may do more than its name says. The first
    `fixed` words of a command come from the operation itself, so its own rules can leave them out.
    """

    kind: Literal["read", "write", "process", "host", "url"]
    name: str
    plain: bool = True
    fixed: int = 0

    @property
    def is_path(self) -> bool:
        return self.kind in ("read", "write")


class ToolUse(Part, frozen=True):
    """The tool call that a step answers: the step of the model's reply, and its place there."""

    reply: str
    index: int


class Grant(Part, frozen=True):
    """On whose word a call runs: a rule's, `--yes`, or that of an approver, whom `by` names."""

    how: How
    by: str
    repeats_unattended: bool = False

    @property
    def unattended(self) -> bool:
        """Whether only `--yes` has approved what it does. To retry it is not to approve that."""
        return self.how == "yes" or self.repeats_unattended


class Failure(Part, frozen=True):
    kind: str
    message: str

    @classmethod
    def of(cls, error: RunError) -> "Failure":
        return cls(error.kind, str(error))

    def error(self) -> RunError:
        return error_of(self.kind, self.message)


class Action(Part, frozen=True):
    """A call, frozen as it is put to an approver. One with a `refusal` will not run."""

    op: str
    input: Object
    use: ToolUse | None = None
    refusal: Failure | None = None
    subjects: tuple[Subject, ...] = ()
    effects: tuple[str, ...] = ()
    risk: str = "low"
    rule: str = ""
    changes: tuple[FileChange, ...] = ()
    diff: str | None = None


class Question(Part, frozen=True, tag="question"):
    """An `await`. `schema` is the JSON Schema that its answer must meet."""

    source: Json
    schema: Object = {}


class Approval(Part, frozen=True, tag="approval"):
    actions: tuple[Action, ...]


class Doubt(Part, frozen=True, tag="doubt"):
    """An effect that was started, and whose outcome nobody knows."""

    op: str
    input: Object
    why: str


class Remote(Part, frozen=True):
    """Where a run's effects land, if not here, and the file of certificates that vouch for it."""

    url: str
    ca: str | None = None


class Origin(Part, frozen=True):
    """Where a fork left its parent. The `copied` records after its first are the parent's."""

    session: str
    run: int
    step: str | None
    copied: int = 0


class Cause(Part, frozen=True):
    """The event that an app's run is for, and the `agent` that the run acts as.

    One that `is_message` came in on the `channel`. Any other answers where the run that emitted it
    does, and is one deeper. `id` is the delivery's, and `reply_to` is the channel's to read.
    """

    id: str
    event: str
    channel: str | None = None
    conversation: str | None = None
    reply_to: Json = None
    is_message: bool = False
    depth: int = 0
    agent: str | None = None

    @property
    def place(self) -> tuple[str | None, str | None]:
        return self.channel, self.conversation


class Persona(Part, frozen=True):
    """What an app's agent took from files and the environment."""

    model: str | None = None
    effort: str | None = None
    instructions: str = ""


class Registered(Part, frozen=True):
    """The source of a registered op. A run cannot use one that has a `problem`."""

    name: str
    scope: Lifetime
    source: str
    problem: str | None = None

    @property
    def file(self) -> str:
        folders = {"project": ".flux/ops/", "global": "$FLUX_HOME/ops/"}
        return f"{folders.get(self.scope, '')}{self.name}.flux"


class Stamped(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    at: int = field(default_factory=now_ms)


class Opened(Stamped, frozen=True, tag="run.start"):
    """A run's first record: all that is needed to run it again.

    A turn with an `agent` belongs to a Python program, which supplies its models and its tools.
    `origin` names the service that accepted the run. One for an `event` is the first of its
    session or does not begin, so a session named for a delivery runs it once.
    An app's run has a `cause`. One in the mode "message" does nothing but keep what was delivered.
    `unexposed` are those of a program's operations that no model may call.
    """

    mode: Literal["turn", "flow", "undo", "session", "message"]
    file: str
    source: str
    entry: str
    inputs: Object
    caller: str
    workspace: str
    catalogue: str
    remote: Remote | None = None
    model: str | None = None
    effort: str | None = None
    max_model_calls: int | None = None
    max_cost: float | None = None
    forked_from: Origin | None = None
    agent: str | None = None
    origin: str | None = None
    event: str | None = None
    cause: Cause | None = None
    personas: dict[str, Persona] = {}
    unexposed: tuple[str, ...] = ()
    registered: tuple[Registered, ...] = ()

    @property
    def title(self) -> str:
        return str(self.inputs["input"]) if self.mode == "turn" else self.entry


class Resumed(Stamped, frozen=True, tag="run.resume"):
    by: str
    workspace: str
    model: str | None = None


class Closed(Stamped, frozen=True, tag="run.end"):
    """The run has ended, or has parked until it is resumed.

    A flow's `symbols` are kept for `peek`, but for those that are `too_large`. `failed_at` and
    `unwound` are the `step` and the `unwound` of the error that ended it.
    """

    status: Status
    result: Json = None
    error: str | None = None
    symbols: Object = {}
    too_large: tuple[str, ...] = ()
    failed_at: str | None = None
    unwound: tuple[str, ...] = ()


class Started(Stamped, frozen=True, tag="step.start"):
    """An effect is about to happen, or a container is entered. `by` approved it, if anyone did.

    `key` is what a service knows this attempt by.
    """

    step: str
    op: str
    input: Object
    rule: str
    by: str | None = None
    changes: tuple[FileChange, ...] = ()
    use: ToolUse | None = None
    unattended: bool = False
    saved: tuple[Saved, ...] = ()
    key: str | None = None


class Finished(Stamped, frozen=True, tag="step.end"):
    """A step's outcome. `input` and `rule` are here only when it has no start record.

    `view` is what the model was shown, when a model made the call and saw other than the value.
    A step that was `cancelled` gave its error to nobody: its arm ended there.
    """

    step: str
    op: str
    input: Object | None = None
    rule: str | None = None
    value: Json = None
    error: Failure | None = None
    note: str | None = None
    use: ToolUse | None = None
    view: str | None = None
    ms: int = 0
    cancelled: bool = False

    @property
    def was_interrupted(self) -> bool:
        return self.error is not None and self.error.kind == Interrupted.kind


class Decided(Stamped, frozen=True, tag="decision"):
    """Something that depends on timing, policy or other runs, and so is never worked out again."""

    step: str
    value: Json


class Charged(Stamped, frozen=True, tag="charge"):
    """A dispatch counted against these budgets and throttles."""

    step: str
    meters: tuple[str, ...]


class Kept(Stamped, frozen=True, tag="kept"):
    """Something that a step leaves under a key, for later steps and runs of the session."""

    step: str
    key: str
    value: Json


class Asked(Stamped, frozen=True, tag="request"):
    step: str
    request: Question | Approval | Doubt


class Answered(Stamped, frozen=True, tag="answer"):
    """A person's answer to a question, or their word on a doubt."""

    step: str
    value: Json
    by: str
    waited_ms: int


class Withdrawn(Stamped, frozen=True, tag="withdrawn"):
    """The request at this step needs no answer any more: its arm was cancelled."""

    step: str


class Frozen(Stamped, frozen=True, tag="batch.frozen"):
    """The first action that fails skips the rest, unless they are `independent`."""

    step: str
    actions: tuple[Action, ...]
    independent: bool = False


class Receipt(Stamped, frozen=True, tag="approval"):
    """An approver's answer, good for one batch, session, caller and policy, and for one use."""

    step: str
    approved: bool
    how: How
    by: str
    batch: str
    session: str
    run: int
    caller: str
    policy: str
    waited_ms: int
    reason: str | None = None


class Spent(Stamped, frozen=True, tag="receipt.spent"):
    """A step presented a receipt: it is used up, unless it was refused."""

    step: str
    receipt: str
    batch: str
    refusal: str | None = None


class Executed(Stamped, frozen=True, tag="batch"):
    step: str
    done: int
    failed: int
    skipped: int
    duration_ms: int


class Replied(Stamped, frozen=True, tag="reply"):
    """The result of a tool call that the loop gives itself: a user's answer, or a warning."""

    step: str
    use: ToolUse
    text: str


class Told(Stamped, frozen=True, tag="messages"):
    """Messages that the host puts into a conversation: with `replaces`, in place of all before."""

    step: str
    thread: str
    messages: list[Object]
    replaces: bool = False


StepRecord: TypeAlias = (
    Started
    | Finished
    | Decided
    | Charged
    | Kept
    | Asked
    | Answered
    | Withdrawn
    | Frozen
    | Receipt
    | Spent
    | Executed
    | Replied
    | Told
)
Record: TypeAlias = Opened | Resumed | Closed | StepRecord


def ends_run(record: Record) -> bool:
    """Whether it closes its run for good, and does not just park it."""
    return isinstance(record, Closed) and record.status in ENDED


def copied_count(records: Sequence[Record]) -> int:
    """How many of a run's records, after its first, are copies that a fork took from its parent."""
    opened = records[0]
    return opened.forked_from.copied if isinstance(opened, Opened) and opened.forked_from else 0
