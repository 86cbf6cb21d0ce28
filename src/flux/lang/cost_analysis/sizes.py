"""Static sizes: what is known before a run of a value's text, length or magnitude.

A symbol stands for its size only if it has one value in the whole run.
"""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from flux.lang import tree
from flux.lang.cost_analysis.bounds import Formula, exactly, named
from flux.lang.interpolation import split_template
from flux.values import Json

COMPUTED = object()

_REPEATING = (tree.Each, tree.Repeat, tree.Loop, tree.Retry)


def literal(node: tree.Expression | None) -> Json:
    """The value as it is written, or `COMPUTED` if a run has any part in it."""
    match node:
        case tree.Constant(value):
            return value
        case tree.JsonNode(_, meaning):
            return literal(meaning)
        case tree.Text(template):
            parts = split_template(template)
            return parts[0] if len(parts) == 1 else COMPUTED
        case tree.ListOf(items):
            values = [literal(item) for item in items]
            return COMPUTED if COMPUTED in values else values
        case tree.ObjectOf(fields):
            members = {field.name: literal(field.value) for field in fields}
            return COMPUTED if COMPUTED in members.values() else members
    return COMPUTED


def members(node: tree.Expression | None) -> dict[str, tree.Expression] | None:
    """The fields, if this is an object literal."""
    if isinstance(node, tree.ObjectOf):
        return {field.name: field.value for field in node.fields}
    return None


class Size(Struct, frozen=True):
    """Bounds on a value, as a list and as a number. None where there is none to give."""

    length: Formula | None = None
    number: Formula | None = None


class Sizes:
    """The sizes of the expressions in one call of a flow.

    A called flow is `given` the sizes of its arguments. Only the outermost, which is given None,
    lends its symbols' names to a formula, since any other may run many times.
    """

    def __init__(self, flow: tree.Flow, given: Mapping[str, Size] | None) -> None:
        self._flow, self._given = flow, given
        self._binders: dict[str | None, list[tuple[tree.Node, bool]]] = defaultdict(list)
        self._note(flow, repeated=False)

    def of(self, node: tree.Expression | None) -> Size:
        match node:
            case tree.Symbol():
                return self._of_symbol(node)
            case tree.Call("len", [tree.Argument(None | "items", tree.Symbol() as items)]):
                return Size(number=self.of(items).length)
        return _written(node)

    def _of_symbol(self, symbol: tree.Symbol) -> Size:
        name, binders = symbol.name, self._binders[symbol.name]
        if self._may_come_from_outside(symbol):
            return Size() if binders else _called(name, "the input")
        if len(binders) != 1:
            return Size()
        binder, repeated = binders[0]
        if isinstance(binder, tree.Bind) and (size := _written(binder.value)) != Size():
            return size
        if isinstance(binder, tree.Parameter):
            given = self._given
            return _called(name, "the input") if given is None else given.get(name, Size())
        if repeated or self._given is not None:
            return Size()
        return _called(name, f"what line {binder.at.line} binds to")

    def _may_come_from_outside(self, symbol: tree.Symbol) -> bool:
        """A journey's event may hold any name, until a bind that is certain to run replaces it."""
        if self._flow.kind == "journey":
            return not any(
                binder.at.line < symbol.at.line and isinstance(binder, tree.Bind)
                for binder, _ in self._binders[symbol.name]
                if binder in self._flow.body
            )
        return self._flow.kind == "agent_loop" and symbol.name == "input"

    def _note(self, node: tree.Node, *, repeated: bool) -> None:
        if isinstance(node, tree.Expression):
            return
        inside = repeated or isinstance(node, _REPEATING)
        match node:
            case tree.Parameter() | tree.Bind() | tree.Memo() | tree.Await() | tree.Arm():
                self._binders[node.name].append((node, repeated))
            case tree.Each() | tree.Pack() | tree.Extend():
                self._binders[node.name].append((node, inside))
            case tree.Try():
                self._binders[node.error].append((node, repeated))
        if into := getattr(node, "into", None):
            self._binders[into].append((node, repeated))
        for child in tree.children(node):
            self._note(child, repeated=inside)


def _written(node: tree.Expression | None) -> Size:
    if isinstance(node, tree.ListOf):
        return Size(length=exactly(len(node.items)))
    value = literal(node)
    if isinstance(value, list):
        return Size(length=exactly(len(value)))
    return Size(number=exactly(value)) if type(value) is int else Size()


def _called(name: str, origin: str) -> Size:
    return Size(
        named(f"len({name})", f"the length of {origin} {name}"), named(name, f"{origin} {name}")
    )
