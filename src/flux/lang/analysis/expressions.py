"""Checks names, arguments and types in expressions. A faulty one has any type from then on."""

from collections.abc import Mapping
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from flux.exceptions import InvalidValue
from flux.lang import tree
from flux.lang.analysis.callees import APP_OPERATIONS, with_grants
from flux.lang.analysis.symbols import Symbols
from flux.lang.analysis.types import (
    ANY,
    BOOL,
    LABELS,
    LIST,
    NULL,
    NUMBER,
    OBJECT,
    STRING,
    TYPE_NAMES,
    Types,
    may_fit,
    result_of,
    unmet_need,
)
from flux.lang.arguments import fit_arguments
from flux.lang.diagnostics import Diagnostic
from flux.lang.functions import FUNCTIONS
from flux.lang.functions.function import Function
from flux.lang.functions.patterns import compile_pattern
from flux.lang.interpolation import single_holes, split_template
from flux.lang.parser import parse_expression
from flux.lang.semantics import describe, describe_types, json_type, json_types, spell_type
from flux.lang.signature import Signature, Slot
from flux.lang.suggestions import Suggester


class ExpressionChecker(Struct, frozen=True):
    """Checks expressions against the current `symbols`, and adds to `problems`."""

    signatures: Mapping[str, Signature]
    flows: frozenset[str]
    """The names of flows, which cannot be called."""
    symbols: Symbols
    suggester: Suggester
    problems: list[Diagnostic]
    in_formula: bool = False
    calls: list[tree.Call] = []
    """Collects the calls of operations."""

    def report(self, at: tree.Span, message: str, *, only_new: bool = False) -> None:
        self.problems.append(Diagnostic(at, message, only_new=only_new))

    def check(self, node: tree.Expression | None) -> Types:
        match node:
            case tree.Symbol():
                return self.read(node.name, node.at)
            case tree.Constant():
                return frozenset([json_type(node.value)])
            case tree.Text():
                if not self.in_formula:
                    self._holes(node)
                return STRING
            case tree.Call():
                return self.call(node)
            case tree.Binary():
                return self._binary(node)
            case tree.Unary():
                if node.operator == "!":
                    self.check(node.operand)
                    return BOOL
                self.expect(node.operand, NUMBER, "the operand of '-'")
                return NUMBER
            case tree.Access():
                self.check(node.target)
                self.check(node.key)
                return ANY
            case tree.ListOf():
                for item in node.items:
                    self.check(item)
                return LIST
            case tree.ObjectOf():
                self._fields(node.fields)
                return OBJECT
            case tree.Thing():
                self.check(node.value)
                return OBJECT
            case tree.JsonNode():
                return self.check(node.meaning)
            case tree.Peek():
                if self.in_formula:
                    self.report(node.at, "'peek' is not pure; pass its value in 'vars'")
                return ANY
            case tree.Invalid() | None:
                return ANY
            case _:
                assert_never(node)

    def _holes(self, node: tree.Text) -> None:
        """Report an unbound `{name}` that looks like a typo. Any other stays as written."""
        if "{" not in node.template:
            return
        symbols = self.symbols
        for name in dict.fromkeys(single_holes(node.template)):
            if name in symbols.bound:
                self._check_not_lost(name, node.at)
            elif symbols.complete and (
                hint := self._confinement(name)
                or self.suggester.suggest_for_typo(name, symbols.bound)
            ):
                problem = f"unbound symbol '{name}' in a string (write {{{{{name}}}}} for the text)"
                self.report(node.at, problem + hint, only_new=True)

    def _confinement(self, name: str) -> str:
        inside = self.symbols.confined.get(name)
        return f"; binds stay inside {inside}, so make the value its result" if inside else ""

    def _check_not_lost(self, name: str, at: tree.Span) -> None:
        if name in self.symbols.lost:
            bind, inside = self.symbols.lost.pop(name)
            self.report(
                bind.at,
                f"this bind of '{name}' stays inside {inside}, so line {at.line} reads the old"
                " value; make the value its result, or give it another name",
                only_new=True,
            )

    def check_type(self, declared: tree.Type | None) -> None:
        while declared and declared.item:
            declared = declared.item
        if declared and declared.name.capitalize() not in (*TYPE_NAMES, *LABELS):
            hint = self.suggester.suggest(declared.name, (*TYPE_NAMES, "Object"))
            hint = hint or "; the types are String, Number, Bool, List<T> and Any"
            self.report(declared.at, f"unknown type '{declared.name}'{hint}", only_new=True)

    def _binary(self, node: tree.Binary) -> Types:
        left, right = self.check(node.left), self.check(node.right)
        if need := unmet_need(node.operator, left, right):
            found = " and ".join(describe_types(each) if each else "Any" for each in (left, right))
            self.report(node.at, f"type mismatch: '{node.operator}' takes {need}, not {found}")
            return ANY
        return result_of(node.operator, left, right)

    def _fields(self, fields: tuple[tree.Field, ...]) -> None:
        names = set()
        for field in fields:
            if field.name in names:
                self.report(field.at, f"field '{field.name}' is given twice; remove one")
            names.add(field.name)
            self.check(field.value)

    def expect(self, node: tree.Expression, wanted: Types, what: str) -> None:
        if not may_fit(found := self.check(node), wanted):
            self._mismatch(node, what, describe_types(wanted), found)

    def check_as(self, node: tree.Expression, declared: tree.Type | None, what: str) -> Types:
        """Checks an expression whose type may be declared. A declaration has the last word."""
        if declared is None:
            return self.check(node)
        if declared.item and isinstance(node, tree.ListOf) and json_types(declared) == LIST:
            for item in node.items:
                self.check_as(item, declared.item, f"an item of {what}")
        elif not may_fit(found := self.check(node), json_types(declared)):
            self._mismatch(node, what, spell_type(declared), found)
        return json_types(declared)

    def read(self, name: str, at: tree.Span) -> Types:
        if name not in self.symbols.bound and self.symbols.complete:
            hint = self.suggester.suggest(name, self.symbols.bound)
            if confinement := self._confinement(name):
                hint = confinement
            elif self.in_formula and not hint:
                hint = "; only 'it' and the fields of 'vars' are bound there"
            self.report(at, f"unbound symbol '{name}'{hint}")
        elif self.symbols.lost:
            self._check_not_lost(name, at)
        return self.symbols.bound.get(name, ANY)

    def call(self, node: tree.Call, *, piped: bool = False) -> Types:
        signature, function = self.signatures.get(node.name), FUNCTIONS.get(node.name)
        if signature is None or (self.in_formula and function is None):
            self.report(node.at, self._uncallable(node.name))
            for argument in node.arguments:
                self.check(argument.value)
            return ANY
        pure = function is not None
        fit = fit_arguments(node, signature, pure=pure, piped=piped, suggest=self.suggester.suggest)
        self.problems.extend(fit.problems)
        for stray in fit.strays:
            self.check(stray)
        slots = {slot.name: slot for slot in signature.slots}
        for name, value in fit.bound.items():
            if function and isinstance(value, tree.Text):
                if name in function.inputs and function.inputs[name].formula:
                    continue  # It has no holes, and is checked as a formula.
                if self.in_formula and node.name == "fmt":
                    self._holes(value)
            self._argument(node, slots.get(name) or Slot(name), value)
        if function:
            self._literal_arguments(function, fit.bound)
        else:
            self.calls.append(node)
        return signature.returns

    def _uncallable(self, name: str) -> str:
        signatures = self.signatures
        if name in signatures:
            return f"'{name}' is an operation, and only pure functions can be called there"
        left, minus, right = name.rpartition("-")
        if name in self.flows:
            hint = "; a flow has that name: declare it as an 'op' to call it"
        elif name in APP_OPERATIONS:
            hint = "; only an app can call it, which is a file with a journey or a trigger"
        elif name == "bash":
            hint = "; it is off unless your config sets enable_shell = true"
        elif minus and (right in FUNCTIONS or left in self.symbols.bound):
            hint = f"; to subtract, put spaces around the '-': {left} - {right}(…)"
        else:
            hint = self.suggester.suggest(name, FUNCTIONS if self.in_formula else signatures)
            if minus and not hint:
                hint = "; if you meant to subtract, put spaces around the '-'"
            if not self.in_formula:
                hint = with_grants(hint, name, signatures)
        return f"unknown operation '{name}'{hint}"

    def _argument(self, call: tree.Call, slot: Slot, value: tree.Expression) -> None:
        found = self.check(value)
        fraction = isinstance(value, tree.Constant) and isinstance(value.value, float)
        if may_fit(found, slot.types) and not (fraction and slot.types - NULL == {"integer"}):
            return
        if slot.required or found.isdisjoint(NULL):
            what = f"argument '{slot.name}' of '{call.name}'"
            self._mismatch(value, what, describe_types(slot.types), found)

    def _mismatch(self, node: tree.Expression, what: str, wanted: str, found: Types) -> None:
        if isinstance(node, tree.Constant) and isinstance(node.value, float):
            actual = f"but it is {describe(node.value)}"
        else:
            actual = f"not {describe_types(found)}"
        self.report(node.at, f"type mismatch: {what} must be {wanted}, {actual}")

    def _literal_arguments(self, function: Function, bound: dict[str, tree.Expression]) -> None:
        for name, value in bound.items():
            wanted = function.inputs.get(name)
            if wanted is None or not isinstance(value, tree.Text):
                continue
            if wanted.formula:
                for problem in self._formula_problems(value.template, bound.get("vars")):
                    message = f"in the '{name}' string: {problem.message}"
                    self.problems.append(replace(problem, at=value.at, message=message))
                continue
            try:
                if wanted.choices and "{" not in value.template:
                    wanted.admit(value.template)
                elif name == "pattern" and (pattern := self._certain_text(value)) is not None:
                    compile_pattern(pattern, capture=False)
            except InvalidValue as error:
                self.report(value.at, str(error))

    def _certain_text(self, node: tree.Text) -> str | None:
        """A literal's value, unless it has a hole to fill."""
        match [node.template] if self.in_formula else split_template(node.template):
            case [str(text)]:
                return text
        return None

    def _formula_problems(self, text: str, extra: tree.Expression | None) -> list[Diagnostic]:
        try:
            formula = parse_expression(text)
        except InvalidValue as error:
            return [Diagnostic(tree.Span(1, 1), str(error))]
        names = [field.name for field in extra.fields] if isinstance(extra, tree.ObjectOf) else []
        complete = extra is None or isinstance(extra, tree.ObjectOf)
        symbols = Symbols(dict.fromkeys(["it", *names], ANY), complete=complete)
        inside = replace(self, symbols=symbols, problems=[], in_formula=True, calls=[])
        inside.check(formula)
        return list({problem.message: problem for problem in inside.problems}.values())
