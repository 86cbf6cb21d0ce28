"""The records of a run. This module is the stored format: a change here is a change of format.

Each record's docstring begins with its wire tag, the `kind` in its JSON. `step` is a structural
path, unique within its run. Times are Unix milliseconds.
"""

import time
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct, field

from flux.changes import FileChange, Rewrite
from flux.exceptions import Interrupted, RunError, error_of
from flux.journal.saved import Saved
from flux.values import Json, Object

__all__ = [
    "Action",
    "Answered",
    "Approval",
    "Asked",
    "Changed",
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
    "Snapshotted",
    "Spent",
    "Started",
    "Subject",
    "Told",
    "ToolUse",
    "Withdrawn",
]

FORMAT = 2

Status: TypeAlias = Literal[
    "done",
    "failed",
    "denied",
    "cancelled",
    "awaiting",
    "awaiting_approval",
    "in_doubt",
    "interrupted",
]
How: TypeAlias = Literal["policy", "yes", "person"]
Lifetime: TypeAlias = Literal["turn", "session", "project", "global"]
"""The scopes of a registered op, from the shortest to the longest."""
ENDED = frozenset({"done", "failed", "denied", "cancelled"})

MODEL_CALL = "model.call"
"""The operation through which every model call runs."""

DECLARE = "declare_intent"
"""The operation that records an intent."""

CANCELLED = ":cancelled"
"""The step whose `Decided` record says that the whole run was cancelled."""

SCREENED = ":input"
"""The step whose `Decided` record holds the input guardrails' refusal, or None if they passed."""

DURING = ":during"
"""The part of a step under which an effect's own questions are, asked while it is under way."""

BACKGROUND = ":background"
"""The step under which a background process's changes are recorded when no call polls it."""

CONFIRM = "confirm"
"""What a `confirm` is called among the actions that are put to an approver."""


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Part(Struct, frozen=True, omit_defaults=True):
    """Base class of the values inside records."""


class Subject(Part, frozen=True):
    """What a call touches: a workspace path, a shell-quoted command, a host or a URL."""

    kind: Literal["read", "write", "process", "host", "url"]
    """A `url` is the only address that its operation calls, so web rules do not apply to it."""
    name: str
    plain: bool = True
    """False if it may do more than its name says. Then no allow rule covers it."""
    fixed: int = 0
    """How many leading words of a command the operation supplies. Its rules may omit them."""

    @property
    def is_path(self) -> bool:
        return self.kind in ("read", "write")


class ToolUse(Part, frozen=True):
    """The model's tool call that a step answers: the reply's step, and the call's index in it."""

    reply: str
    index: int


class Grant(Part, frozen=True):
    """What allowed a call: a rule, `--yes` or an approver."""

    how: How
    by: str
    repeats_unattended: bool = False  # Whether it retries a call that only `--yes` approved.

    @property
    def unattended(self) -> bool:
        """Whether only `--yes` approved the call. A person's "retry" is not an approval."""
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
    """A snapshot of a call, as an approver sees it."""

    op: str
    input: Object
    use: ToolUse | None = None
    refusal: Failure | None = None  # Why it will not run, if it will not.
    subjects: tuple[Subject, ...] = ()
    effects: tuple[str, ...] = ()
    risk: str = "low"
    rule: str = ""
    changes: tuple[FileChange, ...] = ()
    diff: str | None = None
    needs_person: str | None = None  # Why only a person can approve it, if so.
    confined: bool = False  # Whether its commands run in the sandbox.
    contained: bool = False  # Whether that sandbox lets nothing outside the workspace change.


class Question(Part, frozen=True, tag="question"):
    """A request for the answer to an `await`."""

    source: Json
    schema: Object = {}  # The JSON Schema that the answer must meet.


class Approval(Part, frozen=True, tag="approval"):
    """A request to approve these actions."""

    actions: tuple[Action, ...]


class Doubt(Part, frozen=True, tag="doubt"):
    """A request to say whether an effect happened: it was started, and has no outcome."""

    op: str
    input: Object
    why: str


class Remote(Part, frozen=True):
    """The remote system that a run's effects go to."""

    url: str
    ca: str | None = None  # The file of certificates to trust.


class Origin(Part, frozen=True):
    """The point at which a fork left its parent."""

    session: str
    run: int
    step: str | None
    copied: int = 0  # How many records, after the fork's first, are copies of the parent's.


class Cause(Part, frozen=True):
    """The event that started an app's run."""

    id: str  # The delivery's id.
    event: str
    channel: str | None = None
    conversation: str | None = None
    reply_to: Json = None  # Where the answer goes. Only the channel reads it.
    is_message: bool = False  # Whether it came in on `channel`, and not from another run.
    depth: int = 0  # One more than that of the run that emitted it.
    agent: str | None = None  # The agent that the run acts as.

    @property
    def place(self) -> tuple[str | None, str | None]:
        return self.channel, self.conversation


class RequestKey(Part, frozen=True):
    """The idempotency key of the request that started or resumed a run."""

    key: str  # A digest of the key, its caller and its route.
    body: str  # A digest of the request's body, salted with the key.


class Persona(Part, frozen=True):
    """The settings that an app's agent took from files and the environment."""

    model: str | None = None
    effort: str | None = None
    instructions: str = ""


class Registered(Part, frozen=True):
    """The source of a registered op."""

    name: str
    scope: Lifetime
    source: str
    problem: str | None = None  # Why no run can use it, if none can.

    @property
    def file(self) -> str:
        folders = {"project": ".flux/ops/", "global": "$FLUX_HOME/ops/"}
        return f"{folders.get(self.scope, '')}{self.name}.flux"


class Stamped(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    """Base class of the records."""

    at: int = field(default_factory=now_ms)


class Opened(Stamped, frozen=True, tag="run.start"):
    """`run.start`: a run's first record, with all that is needed to run it again."""

    mode: Literal["turn", "flow", "undo", "session", "message"]
    """A "message" run only stores what was delivered to an app."""
    file: str
    source: str
    entry: str
    """The name of the flow to run."""
    inputs: Object
    caller: str
    workspace: str
    catalogue: str
    """The schemas of the operations that it could call, as JSON."""
    remote: Remote | None = None
    model: str | None = None
    effort: str | None = None
    max_model_calls: int | None = None
    max_cost: float | None = None
    forked_from: Origin | None = None
    agent: str | None = None
    """The SDK agent whose turn this is. Its Python program supplies the models and tools."""
    origin: str | None = None
    """The service that accepted the run."""
    event: str | None = None
    """The event that it handles. Such a run must be its session's first, so it runs once."""
    cause: Cause | None = None
    personas: dict[str, Persona] = {}
    unexposed: tuple[str, ...] = ()
    """The program's operations that no model may call."""
    registered: tuple[Registered, ...] = ()
    permission_mode: str | None = None
    """What runs unasked at its start: "plan", "ask" or "auto". None means "ask"."""
    claims: Object = {}
    """What is known of the caller besides the name, from which an agent's context is made."""
    context: str | None = None
    """A salted hash of an agent's context, or "none", or "principal" if it is made from that."""
    portable: bool = False
    """Whether it has no workspace tools, and so may be resumed from any folder."""
    withdrew: tuple[Object, ...] = ()
    """The requests of the parked turn whose place it took."""
    approval_ms: int | None = None
    """How long each of its requests for approval may wait before it expires."""
    strict_fields: bool = False
    """Whether reading a missing field is an error. In a run that 0.1.0 began, it gives null."""
    request: RequestKey | None = None
    reads_repository: bool = False
    """Whether it may read the repository above its workspace."""
    added_folders: tuple[str, ...] = ()
    """Those that it works in besides the workspace."""

    @property
    def title(self) -> str:
        return str(self.inputs["input"]) if self.mode == "turn" else self.entry


class Resumed(Stamped, frozen=True, tag="run.resume"):
    """`run.resume`: a process took over a parked or interrupted run."""

    by: str
    workspace: str
    model: str | None = None
    request: RequestKey | None = None


class Closed(Stamped, frozen=True, tag="run.end"):
    """`run.end`: the run has ended, or has parked until it is resumed."""

    status: Status
    result: Json = None
    error: str | None = None
    symbols: Object = {}  # A flow's bindings, kept for `peek`.
    too_large: tuple[str, ...] = ()  # The names left out of `symbols`.
    failed_at: str | None = None  # The `step` of the error that ended the run.
    unwound: tuple[str, ...] = ()  # The steps and clean-ups that the error passed through.
    by: str | None = None  # Who cancelled it.


class Started(Stamped, frozen=True, tag="step.start"):
    """`step.start`: an effect is about to happen, or a container is entered."""

    step: str
    op: str
    input: Object
    rule: str  # The rule that decided the call.
    by: str | None = None  # Who approved it, if anyone had to.
    changes: tuple[FileChange, ...] = ()
    use: ToolUse | None = None
    unattended: bool = False  # Whether only `--yes` approved it.
    saved: tuple[Saved, ...] = ()  # The files as they were, for undo.
    key: str | None = None  # The idempotency key of this attempt.
    confined: bool = False  # Whether its commands run in the sandbox.
    needs_settling: bool = False  # Whether a crash leaves it in doubt.


class Finished(Stamped, frozen=True, tag="step.end"):
    """`step.end`: a step's outcome."""

    step: str
    op: str
    input: Object | None = None  # Like `rule`, set only if the step has no start record.
    rule: str | None = None
    value: Json = None
    error: Failure | None = None
    note: str | None = None
    use: ToolUse | None = None
    view: str | None = None  # What the calling model was shown, if that was not `value`.
    ms: int = 0
    cancelled: bool = False  # Whether its arm was cancelled, so that nothing received `error`.
    parts: list[Object] | None = None  # The images and PDFs that the calling model was shown.

    @property
    def was_interrupted(self) -> bool:
        return self.error is not None and self.error.kind == Interrupted.kind


class Snapshotted(Stamped, frozen=True, tag="snapshot"):
    """`snapshot`: the workspace's state was noted, as a command is about to run."""

    step: str
    id: str  # The system's name for it. Empty if none was taken.
    contained: bool = False  # Whether the command can change nothing outside the workspace.


class Changed(Stamped, frozen=True, tag="changed"):
    """`changed`: how the workspace came to differ from a snapshot, while commands ran."""

    step: str
    snapshot: str
    changes: tuple[Rewrite, ...] = ()
    saved: tuple[Saved, ...] = ()  # The files as they were, for undo.
    written: tuple[Saved, ...] = ()  # The files as the command left them, for diffs.
    unrecorded: dict[str, str] = {}  # Other paths that changed, each with why it is left out.
    put_back: dict[str, str] = {}  # The paths whose change was reversed, each with its rule.
    problem: str | None = None  # Why nothing could be recorded, if so.


class Decided(Stamped, frozen=True, tag="decision"):
    """`decision`: a value that depends on timing, policy or other runs, and is computed once."""

    step: str
    value: Json
    by: str | None = None  # Who cancelled the run, at the step `CANCELLED`.


class Charged(Stamped, frozen=True, tag="charge"):
    """`charge`: a call counted against these budgets and throttles."""

    step: str
    meters: tuple[str, ...]


class Kept(Stamped, frozen=True, tag="kept"):
    """`kept`: a value stored under a key, for later steps and runs of the session."""

    step: str
    key: str
    value: Json


class Asked(Stamped, frozen=True, tag="request"):
    """`request`: the run needs a person's answer or approval."""

    step: str
    request: Question | Approval | Doubt


class Answered(Stamped, frozen=True, tag="answer"):
    """`answer`: a person's answer to a `Question` or a `Doubt`."""

    step: str
    value: Json
    by: str
    waited_ms: int


class Withdrawn(Stamped, frozen=True, tag="withdrawn"):
    """`withdrawn`: the request at this step no longer needs an answer."""

    step: str


class Frozen(Stamped, frozen=True, tag="batch.frozen"):
    """`batch.frozen`: a batch's actions, fixed before approval."""

    step: str
    actions: tuple[Action, ...]
    independent: bool = False  # If false, the first action that fails skips the rest.


class Receipt(Stamped, frozen=True, tag="approval"):
    """`approval`: an approver's answer, valid once, for one batch, session, caller and policy."""

    step: str
    approved: bool
    how: How
    by: str
    batch: str  # The digest of the actions.
    session: str
    run: int
    caller: str
    policy: str  # The digest of the rules.
    waited_ms: int
    reason: str | None = None
    question: str | None = None  # That of a `confirm` which was put to nobody.


class Spent(Stamped, frozen=True, tag="receipt.spent"):
    """`receipt.spent`: a step presented a receipt, which is now used up unless it was refused."""

    step: str
    receipt: str
    batch: str
    refusal: str | None = None


class Executed(Stamped, frozen=True, tag="batch"):
    """`batch`: a batch has run, with these counts of its actions."""

    step: str
    done: int
    failed: int
    skipped: int
    duration_ms: int


class Replied(Stamped, frozen=True, tag="reply"):
    """`reply`: a tool result that the loop supplies itself: a user's answer, or a warning."""

    step: str
    use: ToolUse
    text: str


class Told(Stamped, frozen=True, tag="messages"):
    """`messages`: messages that the host adds to a conversation."""

    step: str
    thread: str
    messages: list[Object]
    replaces: bool = False  # Whether they replace all earlier messages, as in compaction.


StepRecord: TypeAlias = (
    Started
    | Finished
    | Snapshotted
    | Changed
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
