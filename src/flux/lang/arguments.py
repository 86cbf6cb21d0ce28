"""Which parameter each argument of a call fills.

The analyzer and the interpreter both ask here, so they cannot disagree. Binding never raises: an
argument that fits nowhere is left out, and `fit_arguments` says why.
"""

from collections.abc import Sequence

from msgspec import Struct

from flux.lang.diagnostics import Diagnostic
from flux.lang.functions import FUNCTIONS
from flux.lang.semantics import json_types
from flux.lang.signature import Signature, Slot
from flux.lang.suggestions import Suggest
from flux.lang.tree import Argument, Call, Expression, Flow, Invalid, ListOf, ObjectOf, Symbol


class MatchedArguments(Struct, frozen=True):
    """A call's arguments, matched to a signature."""

    bound: dict[str, Expression]
    strays: list[Expression]
    """The arguments that fill no parameter."""
    problems: list[Diagnostic]


def signature_of(flow: Flow) -> Signature:
    """An optional parameter also takes null, which is what leaving it out gives."""
    slots = []
    for parameter in flow.parameters:
        types = json_types(parameter.type)
        if types and parameter.optional:
            types |= {"null"}
        slots.append(Slot(parameter.name, types, required=not parameter.optional))
    return Signature(flow.name, tuple(slots), json_types(flow.returns))


def bind_arguments(call: Call, signature: Signature, *, pure: bool) -> dict[str, Expression]:
    """The expression for each parameter that the call fills, in written order."""
    return fit_arguments(call, signature, pure=pure).bound


def pipe_slot(call: Call, signature: Signature) -> str | None:
    """The parameter that takes the result of the call before this one in a `pipe`."""
    bound = bind_arguments(call, signature, pure=call.name in FUNCTIONS)
    return next((s.name for s in signature.slots if s.required and s.name not in bound), None)


def fit_arguments(
    call: Call,
    signature: Signature,
    *,
    pure: bool,
    piped: bool = False,
    suggest: Suggest | None = None,
) -> MatchedArguments:
    """Binds, and finds what is unknown, repeated or missing. A `piped` call is given one more."""
    names = [slot.name for slot in signature.slots]
    fit = MatchedArguments({}, [], [])
    for argument in _named(call, signature, pure):
        name = argument.name
        if name is None:
            fault = "too many arguments" if pure or not names else "this argument needs a name"
            message = f"{fault} for '{call.name}'{_takes(names)}"
        elif name not in names and (pure or not signature.open):
            hint = (suggest and suggest(name, names)) or _takes(names)
            message = f"unknown argument '{name}' for '{call.name}'{hint}"
        elif name in fit.bound:
            message = f"argument '{name}' of '{call.name}' is given twice"
        else:
            fit.bound[name] = argument.value
            continue
        fit.strays.append(argument.value)
        if not isinstance(argument.value, Invalid):
            fit.problems.append(Diagnostic(argument.at, message))
    if not fit.strays:  # A stray is most likely the argument that is missing.
        missing = [s.name for s in signature.slots if s.required and s.name not in fit.bound]
        if piped and not missing:
            message = f"'{call.name}' has no required parameter left for the piped value to fill"
            fit.problems.append(Diagnostic(call.at, message))
        for name in missing[1:] if piped else missing:
            fit.problems.append(Diagnostic(call.at, f"missing argument '{name}' for '{call.name}'"))
    return fit


def _takes(names: list[str]) -> str:
    return f"; it takes {', '.join(names) or 'no arguments'}"


def _named(call: Call, signature: Signature, pure: bool) -> Sequence[Argument]:
    """The arguments, each under the name of the parameter it is meant for, if that can be told."""
    if all(argument.name for argument in call.arguments):
        return call.arguments
    match call.arguments:
        case [Argument(None, ObjectOf(fields) as literal)] if _spreads(literal, signature):
            return [Argument(field.name, field.value, at=field.at) for field in fields]
    return _by_position(call, signature) if pure else _by_name(call, signature)


def _spreads(literal: ObjectOf, signature: Signature) -> bool:
    """Whether a lone object literal is the named arguments, rather than one argument."""
    sole = _sole_required(signature)
    if sole is None or (sole.types and "object" not in sole.types):
        return True
    keys = {field.name for field in literal.fields}
    return sole.name in keys if signature.open else bool(keys) and keys <= _names(signature)


def _by_name(call: Call, signature: Signature) -> list[Argument]:
    main = _sole_required(signature) or next(iter(signature.slots), None)
    if main and len(call.arguments) == 1 and (only := call.arguments[0]).name is None:
        name = _lone_name(only)
        return [_called(name if name in _names(signature) else main.name, only)]
    named = [_called(a.name or _lone_name(a), a) for a in call.arguments]
    names = [argument.name for argument in named]
    if main and names.count(None) == 1 and main.name not in names:
        return [_called(a.name or main.name, a) for a in named]
    return named


def _by_position(call: Call, signature: Signature) -> list[Argument]:
    """A function that is `open` is variadic: its last parameter takes the rest, as a list."""
    free = [slot.name for slot in signature.slots]
    named: list[Argument] = []
    after_name = False
    for index, argument in enumerate(call.arguments):
        after_name = after_name or argument.name is not None
        name = (argument.name or _lone_name(argument)) if after_name else None
        if name is None and signature.open and free == [signature.slots[-1].name]:
            rest = call.arguments[index:]
            values = ListOf(tuple(a.value for a in rest if a.name is None), at=argument.at)
            return [*named, Argument(free[0], values, at=argument.at), *(a for a in rest if a.name)]
        name = name or next(iter(free), None)
        if name in free:
            free.remove(name)
        named.append(_called(name, argument))
    return named


def _lone_name(argument: Argument) -> str | None:
    """A symbol that the interpreter put in place of a call is no name that the author wrote."""
    value = argument.value
    return value.name if isinstance(value, Symbol) and not value.name.startswith("%") else None


def _called(name: str | None, argument: Argument) -> Argument:
    return argument if name == argument.name else Argument(name, argument.value, at=argument.at)


def _names(signature: Signature) -> set[str]:
    return {slot.name for slot in signature.slots}


def _sole_required(signature: Signature) -> Slot | None:
    required = [slot for slot in signature.slots if slot.required]
    return required[0] if len(required) == 1 else None
