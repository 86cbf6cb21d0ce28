"""Every error that Flux raises on purpose. Its message is for the person who must fix it."""

from typing import Any, ClassVar

__all__ = [
    "ConfigurationError",
    "Divergence",
    "FluxError",
    "GuardrailTripwireError",
    "HandoffError",
    "InputGuardrailTripwireTriggered",
    "MaxTurnsExceeded",
    "ModelBehaviorError",
    "OutputGuardrailTripwireTriggered",
    "ProviderError",
    "ToolError",
    "ToolTimeoutError",
    "UserError",
]


class FluxError(Exception):
    """The base of them all."""

    def __reduce__(self) -> tuple[Any, ...]:
        # `args` holds the message, which is not what every `__init__` takes, so a copy skips that.
        return Exception.__new__, (type(self), *self.args), vars(self)


class UserError(FluxError):
    """A request that is wrong as it stands. Nothing ran."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        self.message = message


class ConfigurationError(UserError):
    """A setting, a model's name or a credential is wrong or missing. Nothing ran."""


class JournalError(FluxError):
    """The journal cannot be read or written. The run stops, and no flow can catch it."""


class Divergence(FluxError):
    """A resumed run reached a recorded step with another input. No flow can catch it."""

    @classmethod
    def at(cls, step: str, recorded: str, now: str) -> "Divergence":
        return cls(
            f"the run has diverged from its record at step {step}\n"
            f"  recorded: {recorded}\n"
            f"  now:      {now}"
        )


class InDoubt(FluxError):
    """An effect was asked for, and whether it happened cannot be told. The run parks."""


class Suspended(FluxError):
    """Something that the run needs is unavailable for now. The run stops, and can be resumed."""

    ADVICE: ClassVar[str] = "; the run can be resumed"
    """How its message ends."""


class RunError(FluxError):
    """A failure while a flow runs. These, and only these, are what a flow can catch."""

    kind: ClassVar[str] = "failed"
    where: str | None = None
    """`file:line:column` of the innermost statement that failed."""
    step: str | None = None
    """The call that failed, if one did."""
    unwound: tuple[str, ...] = ()
    """The steps that recorded something as it passed. One that ends in `/` means all within."""

    def passed(self, step: str) -> None:
        self.unwound = (*self.unwound, step)


class InvalidValue(RunError):
    """A value of the wrong type or shape. Trying again would not help."""

    kind = "invalid"


class Denied(RunError):
    """Policy, a guard, the approver or a stale receipt refused."""

    kind = "denied"


class ProviderError(RunError):
    """A model's provider is down, or refused the request."""

    def __init__(
        self, provider: str, message: str, status_code: int | None = None, code: str | None = None
    ) -> None:
        status = f" (HTTP {status_code})" if status_code else ""
        # The journal keeps only this text, so the code has to be in it.
        label = f" [{code}]" if code and f"[{code}]" not in message else ""
        super().__init__(f"{provider}{status}: {message}{label}")
        self.provider = provider
        self.message = message
        self.status_code = status_code
        self.code = code
        """The provider's label for the error, such as `context_length_exceeded`."""


class Interrupted(RunError):
    """An effect was cancelled after its start, so it may or may not have happened."""

    kind = "interrupted"


class LimitReached(RunError):
    """A budget or a cap is spent. Trying again would not help."""

    kind = "limit"


def error_of(kind: str, message: str) -> RunError:
    """The error that was stored or sent as its `kind` and its message."""
    kinds = (InvalidValue, Denied, Interrupted, LimitReached)
    return next((error for error in kinds if error.kind == kind), RunError)(message)


class MaxTurnsExceeded(FluxError):
    def __init__(self, message: str = "the agent has used up its max_turns") -> None:
        super().__init__(message)
        self.message = message


class ModelBehaviorError(FluxError):
    def __init__(self, message: str = "the model gave a reply that cannot be used") -> None:
        super().__init__(message)
        self.message = message


class ToolError(FluxError):
    def __init__(self, tool_name: str, tool_error: str | Exception) -> None:
        super().__init__(f"tool '{tool_name}' failed: {tool_error}")
        self.tool_name = tool_name
        self.tool_error = tool_error


class ToolTimeoutError(FluxError):
    def __init__(self, tool_name: str, timeout_seconds: float) -> None:
        super().__init__(f"tool '{tool_name}' timed out after {timeout_seconds} s")
        self.tool_name = tool_name
        self.timeout_seconds = timeout_seconds


class HandoffError(FluxError):
    """One agent could not hand the conversation to another."""


class GuardrailTripwireError(FluxError):
    def __init__(self, guardrail_name: str, details: str = "") -> None:
        why = f": {details}" if details else ""
        super().__init__(f"guardrail '{guardrail_name}' was triggered{why}")
        self.guardrail_name = guardrail_name
        self.details = details


class InputGuardrailTripwireTriggered(GuardrailTripwireError):
    """The input was refused. No model was called, and no tool ran."""


class OutputGuardrailTripwireTriggered(GuardrailTripwireError):
    """The final text was refused."""
