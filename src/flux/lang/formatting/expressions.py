"""The canonical spelling of an expression, with only the parentheses and `$` that it needs.

Numbers, escapes and verbatim strings are copied from their tokens, and so stay as written.
"""

import json
from typing import assert_never

from flux.lang import tree
from flux.lang.formatting.brackets import Brackets
from flux.lang.formatting.equivalence import CallNormalizer, is_identifier
from flux.lang.formatting.layout import Pieces
from flux.lang.grammar.expressions import PRECEDENCE
from flux.lang.grammar.literals import CONSTANTS

_PREFIX = max(PRECEDENCE.values()) + 1
_POSTFIX = _PREFIX + 1


def symbol(name: str) -> str:
    return f"${name}" if name in CONSTANTS else name


def key(name: str) -> str:
    return name if is_identifier(name) else json.dumps(name, ensure_ascii=False)


def quoted(text: str) -> str:
    """A string token, in double quotes unless that would touch its escapes."""
    plain = text.startswith("'") and '"' not in text and "\\" not in text
    return f'"{text[1:-1]}"' if plain else text


def leading_symbol(node: tree.Expression) -> tree.Symbol | None:
    """The symbol that the expression's canonical spelling starts with."""
    while isinstance(node, tree.Access | tree.Binary):
        node = node.target if isinstance(node, tree.Access) else node.left
    return node if isinstance(node, tree.Symbol) else None


class ExpressionFormatter:
    def __init__(self, brackets: Brackets, callees: CallNormalizer) -> None:
        self.brackets = brackets
        self.callees = callees
        self.tokens = brackets.tokens

    def spell(self, node: tree.Expression, binding: int = 0) -> Pieces:
        """`binding` is how tightly the node must hold together to go without parentheses."""
        pieces: Pieces
        index = self.brackets.index(node.at)
        match node:
            case tree.Constant():
                first = self.tokens[index].text
                pieces = [first + self.tokens[index + 1].text if first == "-" else first]
            case tree.Text():
                pieces = [quoted(self.tokens[index].text)]
            case tree.Symbol(name):
                pieces = [symbol(name)]
            case tree.Peek(name):
                pieces = ["peek ", symbol(name)]
            case tree.ListOf(items):
                pieces = [self.brackets.group("[]", index, lambda n, _: self.spell(items[n]))]
            case tree.ObjectOf(fields):
                pieces = [self.brackets.group("{}", index, lambda n, _: self._field(fields[n]))]
            case tree.Access():
                pieces = self._access(node)
            case tree.Unary(operator, operand):
                pieces = [operator, *self.spell(operand, _PREFIX)]
            case tree.Binary(operator, left, right):
                level = PRECEDENCE[operator]
                pieces = [*self.spell(left, level), f" {operator} ", *self.spell(right, level + 1)]
            case tree.Call():
                pieces = self._call(node, index)
            case tree.Thing(kind, selector, value, custom):
                if custom:
                    kind = f"custom {quoted(self.tokens[index + 2].text)}"
                elif kind == "custom":
                    kind = "$custom"
                pieces = [f"thing {kind} {selector} ", *self.spell(value, _PREFIX)]
            case tree.JsonNode(source):
                pieces = ["@json ", source]
            case tree.Invalid():
                raise AssertionError("a program with syntax errors is never formatted")
            case _:
                assert_never(node)
        return ["(", *pieces, ")"] if _tightness(node) < binding else pieces

    def _field(self, field: tree.Field) -> Pieces:
        if field.value.at == field.at:
            return [symbol(field.name)]
        return [f"{key(field.name)}: ", *self.spell(field.value)]

    def _access(self, node: tree.Access) -> Pieces:
        target, index = self.spell(node.target, _POSTFIX), self.brackets.index(node.key.at)
        mark = "?" if node.optional else ""
        if isinstance(node.key, tree.Constant) and self.tokens[index - 1].kind == ".":
            return [*target, f".{node.key.value}{mark}"]
        return [*target, "[", *self.spell(node.key), f"]{mark}"]

    def _call(self, written: tree.Call, index: int) -> Pieces:
        name_end = self.tokens[index].offset + len(written.name)
        while self.tokens[index].offset < name_end:
            index += 1
        bracketed = self.tokens[index].kind == "(" and not self.tokens[index].spaced
        call, inner = self.callees.plain(written), None
        if call is not written:
            inner = self.brackets.index(written.arguments[0].value.at)

        def argument(number: int, _: int) -> Pieces:
            name, value = call.arguments[number].name, self.spell(call.arguments[number].value)
            return value if name is None else [f"{key(name)}: ", *value]

        opener = index if bracketed else index - 1
        return [call.name, self.brackets.group("()", opener, argument, inner)]


def _tightness(node: tree.Expression) -> int:
    if isinstance(node, tree.Binary):
        return PRECEDENCE[node.operator]
    # A number would take a following `.0` for its fraction.
    number = isinstance(node, tree.Constant) and type(node.value) in (int, float)
    return _PREFIX if number or isinstance(node, tree.Unary | tree.Thing) else _POSTFIX
