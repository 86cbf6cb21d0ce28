"""Checks that formatting kept a program's meaning. Positions are ignored."""

from itertools import zip_longest

from flux.lang import tree
from flux.lang.analysis.callees import Callees
from flux.lang.arguments import fit_arguments
from flux.lang.functions import FUNCTIONS
from flux.lang.signature import Signature


class CallNormalizer(Callees):
    """Rewrites calls in their canonical spelling, where the callee's parameters are known."""

    def plain(self, call: tree.Call) -> tree.Call:
        """`op({ a: 1 })` as `op(a: 1)` if the two are sure to bind alike, or else the call."""
        match call.arguments, self.signatures.get(call.name):
            case [tree.Argument(None, tree.ObjectOf(fields))], Signature() as signature:
                named = tuple(tree.Argument(each.name, each.value, at=each.at) for each in fields)
                spread, pure = tree.Call(call.name, named, at=call.at), call.name in FUNCTIONS
                before, after = (fit_arguments(c, signature, pure=pure) for c in (call, spread))
                alike = (before.bound, before.strays) == (after.bound, after.strays)
                if alike and all(is_identifier(each.name) for each in fields):
                    return spread
        return call


def is_identifier(text: str) -> bool:
    return text.isascii() and text.isidentifier()


def same_meaning(one: tree.Program, other: tree.Program, callees: CallNormalizer) -> bool:
    def respell(part: object) -> object:
        if isinstance(part, tree.Call):
            return callees.plain(part)
        return _signed(part) if isinstance(part, tree.Unary) else part

    pairs = zip_longest(*(tree.outline(each.declarations, respell) for each in (one, other)))
    return all(left == right for left, right in pairs)


def _signed(node: tree.Expression) -> tree.Expression:
    """`- 1` as the constant `-1`."""
    if isinstance(node, tree.Unary) and node.operator == "-":
        operand = _signed(node.operand)
        if isinstance(operand, tree.Constant) and type(operand.value) in (int, float):
            return tree.Constant(-operand.value, at=node.at)
    return node
