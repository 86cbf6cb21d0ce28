"""A function as a tool. Whatever it raises comes back as a failed result."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from inspect import signature
from typing import Any, TypeAlias, TypedDict, Unpack, overload

import msgspec

from flux.context import ToolContext
from flux.exceptions import UserError
from flux.media import File
from flux.schemas import Function, declared
from flux.tools.base import NeedsApproval, ToolResult

__all__ = ["FunctionTool", "tool"]

_Func: TypeAlias = Callable[..., Any]
_PLAIN = (str, int, float)
_STRUCTURED = (dict, list, msgspec.Struct)


class _Options(TypedDict, total=False):
    effects: str | Iterable[str] | None
    risk: str | None
    idempotent: bool | None
    needs_approval: NeedsApproval
    timeout: float | None
    polls: bool


def output_text(value: object) -> str:
    """A tool's result for the model: JSON for a dict, a list or a record, or else its `str`."""
    if isinstance(value, _PLAIN):
        return str(value)
    if isinstance(value, _STRUCTURED) or is_dataclass(value) or hasattr(value, "model_dump"):
        # The tool has run, so a key or a cycle that JSON cannot hold must not make it a failure.
        with suppress(TypeError, ValueError, RecursionError):
            return msgspec.json.encode(value, enc_hook=_encodable).decode()
    return str(value)


def tool_result(value: object) -> ToolResult:
    """A tool's value as a result. A `File` in it becomes a part, and the text only names it."""
    text, files = output_text(value), list[File]()
    if isinstance(value, str) or not ('"media_type":' in text or "<File " in text):
        return ToolResult(text)
    named = _with_files_named(value, files)
    return ToolResult(output_text(named), parts=files) if files else ToolResult(text)


def _with_files_named(value: Any, files: list[File]) -> object:
    if isinstance(value, File):
        files.append(value)
        return f"[attached: {value}]"
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _with_files_named(item, files) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_files_named(item, files) for item in value]
    return value


def _encodable(value: Any) -> object:
    is_model = hasattr(value, "model_dump")
    return value.model_dump(mode="json", by_alias=True) if is_model else str(value)


def may_ask(needs_approval: Any) -> bool:
    """Whether some call may ask. Raises `UserError` unless it is a `NeedsApproval` or None."""
    if not callable(needs_approval):
        if not isinstance(needs_approval, bool | None):
            raise UserError(
                f"needs_approval must be True or False, or a function, not {needs_approval!r}"
            )
        return bool(needs_approval)
    try:
        signature(needs_approval).bind(None, None)
    except (TypeError, ValueError):
        raise UserError("a needs_approval function takes the context and the arguments") from None
    return True


class FunctionTool:
    """The keywords are for the runner, which also applies the `timeout`, in seconds."""

    def __init__(
        self,
        func: _Func,
        name: str | None = None,
        description: str | None = None,
        *,
        effects: str | Iterable[str] | None = None,
        risk: str | None = None,
        idempotent: bool | None = None,
        needs_approval: NeedsApproval = False,
        timeout: float | None = None,
        polls: bool = False,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise UserError(f"timeout must be a positive number of seconds, not {timeout!r}")
        traits = declared(effects, risk, idempotent, may_ask(needs_approval))
        self._function = function = Function(func)
        self.func = func
        self.name = function.name = name or function.name
        self.description = description or function.description
        self.parameters_schema = function.schema
        self.effects: frozenset[str] = traits["effects"]
        self.risk: str = traits["risk"]
        self.idempotent: bool = traits["idempotency"] == "idempotent"
        self.needs_approval, self.timeout, self.polls = needs_approval, timeout, polls

    async def execute(self, ctx: ToolContext[Any] | None, args: dict[str, Any]) -> ToolResult:
        try:
            value = await self._function.call(args, ctx)
            return value if isinstance(value, ToolResult) else tool_result(value)
        except Exception as error:
            return ToolResult(f"Error: {str(error) or type(error).__name__}", success=False)


@overload
def tool(func: _Func, /, **options: Unpack[_Options]) -> FunctionTool: ...
@overload
def tool(
    name: str | None = None, description: str | None = None, **options: Unpack[_Options]
) -> Callable[[_Func], FunctionTool]: ...
def tool(
    name: _Func | str | None = None, description: str | None = None, **options: Unpack[_Options]
) -> FunctionTool | Callable[[_Func], FunctionTool]:
    """`@tool`, or `@tool(name, description, ...)` with the keywords of `FunctionTool`."""
    if name is None or isinstance(name, str):
        return lambda func: FunctionTool(func, name, description, **options)
    return FunctionTool(name, None, description, **options)
