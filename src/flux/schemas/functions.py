"""Calls a Python function with JSON arguments, which are validated against its type hints."""

import asyncio
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from flux.exceptions import InvalidValue, UserError
from flux.schemas.checked import SCALARS, checked
from flux.schemas.constraints import Unenforceable, default_of, is_field, refuse_unresolved
from flux.schemas.conversion import Undescribed, describe, from_value
from flux.values import Object, suggestion

_CONTEXT_NAMES = ("ctx", "context", "tool_context", "run_context")
_CONTEXT_TYPE = r"\b(?:Tool|Run)Context\b"
_ARGS = r"(?m)^(?:Args|Arguments|Parameters):[ \t]*\n((?:[ \t]+.*\n|\n)*)"
_ENTRY = r"(?m)^([ \t]+)\**(\w+)[ \t]*(?:\(.*?\))?:(.*\n(?:\1[ \t].*\n)*)"


class Function:
    """A Python function with its JSON Schema. A parameter with no JSON type takes any value."""

    def __init__(self, func: Callable[..., Any]) -> None:
        if not callable(func):
            raise UserError(f"a function is needed, not {func!r}")
        self._func, self._is_async = func, inspect.iscoroutinefunction(func)
        origin = inspect.unwrap(func.func if isinstance(func, partial) else func)
        self.name: str = getattr(origin, "__name__", type(origin).__name__)
        self.description, notes = _documented(inspect.getdoc(origin) or "")
        self._parameters = inspect.signature(func).parameters
        self._positional = [
            each for each in self._parameters.values() if each.kind is Parameter.POSITIONAL_ONLY
        ]
        self._contexts: list[str] = []
        self._types: dict[str, Any] = {}
        self._defaults: dict[str, Any] = {}
        """Of each optional parameter. One that a factory makes has only a placeholder here."""
        self._factories: dict[str, Callable[[], Any]] = {}
        """What makes each default that a `Field` gives, since Python would not pass it."""
        self._rest: Any = None
        for name, parameter in self._parameters.items():
            kind = _annotation(parameter, origin)
            if parameter.kind is Parameter.VAR_KEYWORD:
                self._rest = self._readable(parameter, kind)
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                continue
            elif re.search(_CONTEXT_TYPE, str(kind)) or (kind is Any and name in _CONTEXT_NAMES):
                self._contexts.append(name)
            else:
                self._types[name] = self._readable(parameter, kind)
        self.takes_context = bool(self._contexts)
        self.schema = self._schema(notes)

    async def call(self, arguments: Mapping[str, Any], context: object = None) -> Any:
        """Raises `InvalidValue` if the arguments do not fit. A sync function runs in a thread."""
        named = self._converted(arguments) | dict.fromkeys(self._contexts, context)
        positional = [named.pop(each.name, each.default) for each in self._positional]
        invoke = partial(self._func, *positional, **named)
        value = invoke() if self._is_async else await _in_thread(invoke)
        return await value if self._is_async or inspect.isawaitable(value) else value

    def _readable(self, parameter: Parameter, kind: Any) -> Any:
        """The type to read its argument as. Its default is noted too."""
        subject = f"{self.name}: '{parameter.name}'"
        try:
            if isinstance(kind, str):
                refuse_unresolved(kind)
                kind = Any
            if is_field(parameter.default):
                kind = Annotated[kind, parameter.default]
            readable = _described(kind)
            self._note_default(parameter, kind)
        except Unenforceable as error:
            raise UserError(
                f"{subject} has a constraint that Flux cannot enforce: {error}"
            ) from None
        except TypeError as error:
            raise UserError(f"{subject} cannot be read from JSON: {error}") from None
        return readable

    def _note_default(self, parameter: Parameter, kind: Any) -> None:
        make, default = default_of(kind)
        if parameter.default is not Parameter.empty and not is_field(parameter.default):
            self._defaults[parameter.name] = parameter.default
        elif make:
            self._defaults[parameter.name], self._factories[parameter.name] = default, make

    def _schema(self, notes: Mapping[str, str]) -> Object:
        (*schemas, rest), definitions = describe([*self._types.values(), self._rest])
        properties, required = dict(zip(self._types, schemas, strict=True)), []
        for name, schema in properties.items():
            if name in notes:
                schema["description"] = notes[name]
            if name not in self._defaults:
                required.append(name)
            elif type(self._defaults[name]) in SCALARS:
                schema["default"] = self._defaults[name]
        return {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": self._rest is not None and (rest or True),
        } | definitions

    def _converted(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        converted = {}
        for name, value in arguments.items():
            kind = self._types.get(name, self._rest)
            if kind is None:
                hint = suggestion(name, self._types)
                raise InvalidValue(f"{self.name} has no parameter '{name}'{hint}")
            # `limit: int = None` is common, and means that it may be null.
            if value is None and name in self._defaults and self._defaults[name] is None:
                continue
            converted[name] = from_value(value, kind, f"{self.name}: {name}")
        if missing := [name for name in self.schema["required"] if name not in converted]:
            raise InvalidValue(f"{self.name} needs the argument '{missing[0]}'")
        for name, make in self._factories.items():
            if name not in converted:
                converted[name] = make()
        return converted


def function_to_schema(func: Callable[..., Any]) -> dict[str, Any]:
    """The JSON Schema of its parameters, from its type hints and its docstring's `Args:`."""
    return Function(func).schema


def _described(kind: Any) -> Any:
    """The type with its constraints, or `Any` if it has neither those nor a form in JSON."""
    readable = checked(kind)
    try:
        describe([readable])
    except (Undescribed, NameError) as error:
        if readable is not kind:
            raise Unenforceable(str(error)) from None
        return Any
    return readable


def _annotation(parameter: Parameter, owner: object) -> Any:
    """Each is resolved alone, and stays text if it names what only a type checker imports."""
    if parameter.annotation is Parameter.empty:
        return Any
    module = sys.modules.get(getattr(owner, "__module__", ""))
    names = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return get_type_hints(holder, names, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return str(parameter.annotation)


def _documented(docstring: str) -> tuple[str, dict[str, str]]:
    """The docstring without its `Args:`, and what that says of each parameter."""
    section = re.search(_ARGS, f"{docstring}\n")
    if section is None:
        return docstring, {}
    notes = {name: " ".join(text.split()) for _, name, text in re.findall(_ENTRY, section[1])}
    return (docstring[: section.start()] + docstring[section.end() :]).strip(), notes


async def _in_thread(invoke: Callable[[], Any]) -> Any:
    """Not in the loop's pool, where one that hangs would starve others and keep the loop open."""
    from concurrent.futures import ThreadPoolExecutor

    def guarded() -> Any:
        try:
            return invoke()
        except StopIteration as error:  # A future refuses to carry it, and would never finish.
            raise RuntimeError("the function raised StopIteration") from error

    pool = ThreadPoolExecutor(1, "flux-function")
    future = pool.submit(copy_context().run, guarded)
    pool.shutdown(wait=False)
    return await asyncio.wrap_future(future)
