"""The bodies of requests and replies. The OpenAPI document is made from them.

Clients rely on these fields: add to them, and never rename one.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from flux.envelope.recovery import Settled
from flux.media import File, from_base64


class Part(BaseModel):
    """A PNG, JPEG, GIF, WebP or PDF. The server fetches no URL."""

    model_config = ConfigDict(extra="forbid")

    data: str = Field(description="The file's bytes in base64, or as a `data:` URL.")
    media_type: str = Field("", description="If given, it must agree with the first bytes.")
    name: str = ""


class Message(BaseModel):
    input: str = Field(description="A prompt, or the answer to the session's open question.")
    parts: list[Part] = Field([], description="Images and PDFs. With one, `input` may be empty.")

    def files(self) -> list[File]:
        return [from_base64(part.data, part.media_type, part.name) for part in self.parts]


class NewSession(BaseModel):
    """It has no fields."""


class FlowInputs(BaseModel):
    model_config = ConfigDict(extra="forbid")

    inputs: dict[str, Any] = {}


class Decision(BaseModel):
    fingerprint: str = Field(description="That of the approval, as it was listed.")
    decision: Literal["allow", "deny"]
    reason: str | None = Field(None, description="Recorded, and told to the model.")


class Reply(BaseModel):
    value: Any = Field(description="It must meet the question's schema.")


class Settlement(BaseModel):
    resolution: Settled


class Problem(BaseModel):
    error: str
    session_id: str | None = Field(None, description="In a 503, that of a run which will go on.")
    run: int | None = None


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Tokens(BaseModel):
    input: int = Field(description="Includes the cached tokens.")
    output: int = Field(description="Includes the reasoning tokens.")
    cache_creation: int
    cache_read: int
    reasoning: int


class ModelUsage(BaseModel):
    model: str
    calls: int
    usage: Tokens
    cost_usd: float | None = Field(description="Null unless every call has a price.")


class Usage(BaseModel):
    models: list[ModelUsage]


class _Waiting(BaseModel):
    id: str = Field(description="It names this one request for good.")
    session_id: str
    caller: str
    step: str
    since: int = Field(description="In Unix milliseconds.")


class Question(_Waiting):
    kind: Literal["question"]
    source: Any = Field(description="What the flow awaits; a turn gives its question and options.")
    answer_schema: dict[str, Any] = Field({}, alias="schema")


class Approval(_Waiting):
    kind: Literal["approval"]
    fingerprint: str = Field(description="The digest of the whole batch.")
    tool: str = Field(description="The batch's operation; several are joined by commas.")
    subjects: list[str] = Field(description="The paths, commands and hosts of all its actions.")
    actions: list[dict[str, Any]] = Field(description="Each with its op, whole input and diff.")
    expires_at: int | None = Field(None, description="In Unix milliseconds, if it expires.")


class Doubt(_Waiting):
    kind: Literal["doubt"]
    op: str
    input: dict[str, Any]
    why: str


class Approvals(BaseModel):
    approvals: list[Approval]


class Doubts(BaseModel):
    doubts: list[Doubt]


class Accepted(BaseModel):
    """The answer is on disk, and this run goes on by itself."""

    session_id: str
    run: int


class State(BaseModel):
    status: str = Field(
        description="done, failed, denied, cancelled, awaiting, awaiting_approval or in_doubt;"
        " of a stream also interrupted; of a session also running or interrupted."
    )
    text: str = Field(description="The result as text, or the question that a turn is parked on.")
    result: Any
    error: str | None
    pending: list[Question | Approval | Doubt]


class Session(State):
    """The state of its last unfinished run, or else of the last to end. `pending` covers all."""

    id: str
    model: str | None
    created_at_ms: int


class Result(State):
    """`tool_calls` and `usage` cover what happened since this request."""

    session_id: str
    run: int
    tool_calls: list[str] = Field(description="The names of the tools that the agent called.")
    usage: Tokens
    withdrawn: list[dict[str, Any]] = Field(
        [], description="The requests of the parked turn whose place this one took."
    )


class Records(BaseModel):
    records: list[dict[str, Any]]
