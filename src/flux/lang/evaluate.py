"""Expressions, compiled to synchronous closures that read their symbols and change nothing.

Only pure functions are called here: the interpreter lifts operations and `peek` out first, and
leaves symbols such as `%0` in their place. Every fast path gives what `semantics` would.
"""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeAlias, assert_never

from msgspec import Struct

from flux.exceptions import InvalidValue, RunError
from flux.lang import tree
from flux.lang.arguments import fit_arguments
from flux.lang.effort import TooSlow, is_large, is_large_container, timed
from flux.lang.functions import FUNCTIONS
from flux.lang.functions.costs import LONGEST_QUICK_FORMULA, is_timed, longest_quick_text, slow_test
from flux.lang.functions.function import Input
from flux.lang.interpolation import Hole, compile_template, split_template
from flux.lang.limits import SAFE_BITS, Extent, bounded, check_length, measured
from flux.lang.semantics import (
    NUMBERS,
    OPERATORS,
    ORDERINGS,
    Operator,
    access,
    add,
    equal,
    lookup,
    negate,
    optional_path,
    quickly,
    truthy,
)
from flux.lang.suggestions import Suggester
from flux.values import Json

Env: TypeAlias = dict[str, Json]
Compiled: TypeAlias = Callable[[Env], Json]

_EXACT = 2**52
"""Below this, a quotient that has a remainder is never rounded to a whole number."""

_ON_INTEGERS: dict[str, Operator] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}
_ON_NUMBERS: dict[str, Operator] = {"==": operator.eq, "!=": operator.ne, **ORDERINGS}
_PATH_PARAMETERS = ("path", "by")


def compile_expression(
    node: tree.Expression, *, lenient: bool = False, quick: bool = False
) -> Compiled:
    return _Compiler(in_formula=False, lenient=lenient, quick=quick).compile(node)


@lru_cache(maxsize=256)
def compile_formula(text: str, lenient: bool = False, quick: bool = False) -> Compiled:
    """A `where`, `expr` or `until` string, in which only `fmt` interpolates."""
    from flux.lang.parser import parse_expression

    if quick and len(text) > LONGEST_QUICK_FORMULA:
        raise TooSlow
    return _Compiler(in_formula=True, lenient=lenient, quick=quick).compile(parse_expression(text))


def evaluate_measured(node: tree.Expression, lenient: bool, env: Env) -> tuple[Json, Extent | None]:
    """An expression's value, however long that takes, and its extent."""
    value = compile_expression(node, lenient=lenient)(env)
    return value, measured(value)


def symbols_read(node: tree.Expression) -> set[str]:
    """Every symbol that the expression may read, those in its strings too."""
    names = set()
    for part in tree.walk(node):
        if isinstance(part, tree.Symbol):
            names.add(part.name)
        elif isinstance(part, tree.Text):
            names |= {h.symbol for h in split_template(part.template) if isinstance(h, Hole)}
    return names


class _Compiler(Struct, frozen=True):
    in_formula: bool
    lenient: bool
    """For a run that 0.1.0 began: in an operand, a formula or a path, a missing field is null."""
    quick: bool
    """Whether the code raises `TooSlow` in place of slow work."""

    def compile(self, node: tree.Expression) -> Compiled:
        match node:
            case tree.Constant(value):
                return lambda env: value
            case tree.Text(template):
                if self.in_formula:
                    return lambda env: template
                return compile_template(template, lenient=self.lenient, quick=self.quick)
            case tree.Symbol(name):
                return _symbol(name)
            case tree.ListOf():
                items = [self.compile(item) for item in node.items]
                return lambda env: bounded([item(env) for item in items])
            case tree.ObjectOf():
                fields = [(field.name, self.compile(field.value)) for field in node.fields]
                return lambda env: bounded({name: field(env) for name, field in fields})
            case tree.Access():
                in_formula = self.in_formula or isinstance(node, tree.FormulaAccess)
                return self.access(node, optional=self.lenient and in_formula)
            case tree.Unary():
                return self.unary(node)
            case tree.Binary():
                return self.binary(node)
            case tree.Call():
                return self.call(node)
            case tree.Thing(kind, selector):
                selected = self.compile(node.value)
                return lambda env: bounded({"kind": kind, "selector": {selector: selected(env)}})
            case tree.JsonNode():
                return self.compile(node.meaning)
            case tree.Peek(name):
                return _refusal(f"'peek {name}' is not pure, so it cannot stand here")
            case tree.Invalid():
                return _refusal("this expression has a syntax error")
            case _:
                assert_never(node)

    def or_null(self, node: tree.Expression) -> Compiled:
        """As `compile`, but a field that is missing anywhere along the path is null."""
        if isinstance(node, tree.Access):
            return self.access(node, optional=True)
        return self.compile(node)

    def access(self, node: tree.Access, *, optional: bool) -> Compiled:
        optional = optional or node.optional
        target = self.or_null(node.target) if optional else self.compile(node.target)
        read: Operator = lookup if optional else access
        if self.quick:
            read = quickly(read)
        if not (isinstance(node.key, tree.Constant) and isinstance(name := node.key.value, str)):
            key = self.compile(node.key)
            return lambda env: read(target(env), key(env))

        def field(env: Env) -> Json:
            value = target(env)
            return value[name] if type(value) is dict and name in value else read(value, name)

        return field

    def unary(self, node: tree.Unary) -> Compiled:
        operand = self.or_null(node.operand) if self.lenient else self.compile(node.operand)
        if node.operator == "!":
            return lambda env: not truthy(operand(env))
        return lambda env: negate(operand(env))

    def binary(self, node: tree.Binary) -> Compiled:
        operand = self.or_null if self.lenient or tree.compares_with_null(node) else self.compile
        left, right = operand(node.left), operand(node.right)
        if node.operator == "&&":
            return lambda env: truthy(left(env)) and truthy(right(env))
        if node.operator == "||":
            return lambda env: truthy(left(env)) or truthy(right(env))
        general = (_QUICK_OPERATORS if self.quick else OPERATORS)[node.operator]
        if node.operator in _ON_INTEGERS:
            return _integers_first(node, general, left, right)
        if node.operator in _ON_NUMBERS:
            return _numbers_first(_ON_NUMBERS[node.operator], general, left, right)
        return _division(general, left, right)

    def call(self, node: tree.Call) -> Compiled:
        function = FUNCTIONS.get(node.name)
        if function is None:
            return _refusal(f"'{node.name}' is not a pure function, so it cannot be called here")
        fit = fit_arguments(node, function.signature, pure=True)
        if fit.problems:
            return _refusal(fit.problems[0].message)
        names = list(function.inputs)
        defaults = [each.default for each in function.inputs.values()]
        arguments = [
            (names.index(name), self.argument(function.inputs[name], value))
            for name, value in fit.bound.items()
        ]

        is_slow = slow_test(function) if self.quick else None
        apply: Callable[[list[Json]], Json] = function.apply
        if self.quick and is_timed(function):
            apply = partial(timed, apply)

        def call(env: Env) -> Json:
            values = defaults.copy()
            for position, argument in arguments:
                values[position] = argument(env)
            return apply(values)

        if is_slow is None:
            return call
        short = longest_quick_text(function)

        def call_if_quick(env: Env) -> Json:
            values, may_be_slow = defaults.copy(), False
            for position, argument in arguments:
                value = values[position] = argument(env)
                if (kind := type(value)) is not int and (kind is not str or len(value) > short):
                    may_be_slow = True
            if may_be_slow and is_slow(*values):
                raise TooSlow
            return apply(values)

        return call_if_quick

    def argument(self, wanted: Input, node: tree.Expression) -> Compiled:
        lenient, quick = self.lenient, self.quick
        if isinstance(node, tree.Text):
            if wanted.formula:
                return lambda env: compile_formula(node.template, lenient, quick)
            if wanted.function == "fmt":
                optional = lenient and self.in_formula
                return compile_template(
                    node.template, lenient=lenient, optional=optional, quick=quick
                )
        value, admit = self.compile(node), wanted.admit
        if wanted.formula:
            return lambda env: (
                None
                if (text := admit(value(env))) is None
                else compile_formula(text, lenient, quick)
            )
        if lenient and wanted.slot.name in _PATH_PARAMETERS:
            return lambda env: (path := admit(value(env))) and optional_path(path)
        return lambda env: admit(value(env))


def _symbol(name: str) -> Compiled:
    def read(env: Env) -> Json:
        try:
            return env[name]
        except KeyError:
            hint = Suggester().suggest(name, [known for known in env if not known.startswith("%")])
            raise RunError(f"unbound symbol '{name}'{hint}") from None

    return read


def _refusal(message: str) -> Compiled:
    def refuse(env: Env) -> Json:
        raise InvalidValue(message)

    return refuse


def _quick_add(a: Json, b: Json) -> Json:
    if type(a) is str is type(b):
        check_length(len(a) + len(b))
        return a + b
    if (type(a) is str and is_large(b)) or (type(b) is str and is_large(a)):
        raise TooSlow
    return add(a, b)


def _quick_equal(a: Json, b: Json) -> bool:
    if type(a) is str:
        return bool(a == b)
    if isinstance(a, (list, dict)) and is_large_container(b) and is_large(a):
        raise TooSlow
    return equal(a, b)


_QUICK_OPERATORS: dict[str, Operator] = OPERATORS | {
    "+": _quick_add,
    "==": _quick_equal,
    "!=": lambda a, b: not _quick_equal(a, b),
}


def _division(general: Operator, left: Compiled, right: Compiled) -> Compiled:
    def divide(env: Env) -> Json:
        a, b = left(env), right(env)
        if type(a) is int is type(b) and b and -_EXACT < a < _EXACT and -_EXACT < b < _EXACT:
            return a / b if a % b else a // b
        return general(a, b)

    return divide


def _numbers_first(
    native: Operator, general: Operator, left: Compiled, right: Compiled
) -> Compiled:
    def compare(env: Env) -> Json:
        a, b = left(env), right(env)
        return native(a, b) if type(a) in NUMBERS and type(b) in NUMBERS else general(a, b)

    return compare


def _integers_first(
    node: tree.Binary, general: Operator, left: Compiled, right: Compiled
) -> Compiled:
    """An operator that spares two integers every call it can, since loops are made of these."""
    native = _ON_INTEGERS[node.operator]
    name = node.left.name if isinstance(node.left, tree.Symbol) else ""
    constant = node.right.value if isinstance(node.right, tree.Constant) else None

    def symbol_and_integer(env: Env) -> Json:
        a = env.get(name)
        if type(a) is int and (result := native(a, constant)).bit_length() <= SAFE_BITS:
            return result
        return general(left(env), constant)

    def symbol_and_any(env: Env) -> Json:
        a = env.get(name)
        if type(a) is not int:
            return general(left(env), right(env))
        b = right(env)
        if type(b) is int and (result := native(a, b)).bit_length() <= SAFE_BITS:
            return result
        return general(a, b)

    def any_and_any(env: Env) -> Json:
        a, b = left(env), right(env)
        if type(a) is int is type(b) and (result := native(a, b)).bit_length() <= SAFE_BITS:
            return result
        return general(a, b)

    if not name:
        return any_and_any
    return symbol_and_integer if type(constant) is int else symbol_and_any
