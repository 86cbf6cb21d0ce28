"""The one expression grammar.

What `expression` returns is either whole or `Invalid`, and never nests past the limit. Operators
are read in loops, so only a bracket costs stack frames.
"""

from collections.abc import Callable

from flux.lang import tree
from flux.lang.grammar import json_nodes, literals
from flux.lang.grammar.cursor import MAX_NESTING, SYMBOLS, TOO_DEEP, Cursor, ParseState
from flux.lang.lexer import Line, Token, ended, scan
from flux.lang.tree import Expression, Span

PRECEDENCE = {
    "||": 1,
    "&&": 2,
    **dict.fromkeys(("==", "!="), 3),
    **dict.fromkeys(("<", "<=", ">", ">="), 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/"), 6),
}

_IN_CALLS = frozenset("(.-")
_LEVELS = (tree.ListOf, tree.ObjectOf, tree.Access, tree.Unary, tree.Binary, tree.Call, tree.Thing)
_TOO_LONG = (
    f"this chain of operators is too long: each takes one of the {MAX_NESTING} levels allowed; "
    "split it by binding a part to a name, as in 'part = a + b'"
)


def expression(cursor: Cursor) -> Expression:
    first = cursor.token
    return _checked(cursor, first, _operation(cursor))


def command(cursor: Cursor) -> Expression:
    """An expression, or a call spelt `do op a, b`."""
    first = cursor.token
    if first.text != "do" or cursor.peek().kind != "name":
        return expression(cursor)
    cursor.advance()
    if cursor.at_call():
        return expression(cursor)
    name, at = cursor.long_name("an operation's name")
    arguments = []
    while cursor.token.kind != "end":
        arguments.append(_argument(cursor))
        if not cursor.accept(","):
            break
    return _checked(cursor, first, tree.Call(name, tuple(arguments), at=at))


def json_bind(cursor: Cursor) -> tuple[str, Expression]:
    """The name and the value of an `@json` bind. The name is empty if it cannot be read."""
    first = cursor.token
    name, value = json_nodes.read(cursor, formula, bind=True)
    return name, _checked(cursor, first, value)


def formula(text: str, depth: int = 0) -> tuple[Expression, ParseState]:
    """A text that is one expression, whatever its line breaks."""
    rows, _ = scan(text)
    line = Line(ended([token for row in rows for token in row]), 0, [])
    cursor = Cursor(line, ParseState(text, []), depth)
    node = expression(cursor)
    if cursor.token.kind != "end":
        cursor.expected("an operator or the end of the expression")
    return node, cursor.state


def _checked(cursor: Cursor, first: Token, node: Expression) -> Expression:
    room = MAX_NESTING - cursor.depth
    # A level takes at least a character, so a short expression needs no measuring.
    if not cursor.failed and cursor.token.offset - first.offset > room and _height(node) > room:
        mostly_operators = _height(node, (tree.Binary,)) > MAX_NESTING // 2
        cursor.fail(_TOO_LONG if mostly_operators else TOO_DEEP, first.at)
    return tree.Invalid(at=first.at) if cursor.failed else node


def _height(root: Expression, levels: tuple[type, ...] = _LEVELS) -> int:
    height = 0
    pending: list[tuple[tree.Node, int]] = [(root, 0)]
    while pending:
        node, level = pending.pop()
        level += isinstance(node, levels)
        height = max(height, level)
        pending += [(child, level) for child in tree.children(node)]
    return height


def _operation(cursor: Cursor) -> Expression:
    node = _operand(cursor)
    if cursor.token.kind not in PRECEDENCE:
        return node
    waiting: list[tuple[Expression, Token, int]] = []
    height = 0
    while True:
        precedence = PRECEDENCE.get(cursor.token.kind, 0)
        while waiting and PRECEDENCE[waiting[-1][1].kind] >= precedence:
            left, operator, left_height = waiting.pop()
            node = tree.Binary(operator.kind, left, node, at=operator.at)
            height = max(height, left_height) + 1
            if height > MAX_NESTING:
                cursor.fail(_TOO_LONG, operator.at)
                return node
        if not precedence:
            return node
        waiting.append((node, cursor.advance(), height))
        node, height = _operand(cursor), 0


def _operand(cursor: Cursor) -> Expression:
    node = _PRIMARIES.get(cursor.token.kind, _missing)(cursor)
    links = 0
    while cursor.token.kind in (".", "["):
        key = _field_key(cursor) if cursor.token.kind == "." else _enclosed(cursor)
        node = tree.Access(node, key, cursor.accept("?"), at=key.at)
        links += 1
        if links > MAX_NESTING:
            cursor.fail(TOO_DEEP, key.at)
    return node


def _field_key(cursor: Cursor) -> Expression:
    cursor.advance()
    token = cursor.token
    if token.kind == "name":
        return tree.Constant(cursor.advance().text, at=token.at)
    index = literals.whole_number(cursor, "a field's name or an index after '.'")
    return tree.Constant(index, at=token.at)


def _enclosed(cursor: Cursor) -> Expression:
    opener = cursor.advance()
    cursor.descend(opener.at)
    node = _operation(cursor)
    cursor.close(opener, "')'" if opener.kind == "(" else "']'")
    return node


def _missing(cursor: Cursor) -> Expression:
    at = cursor.token.at
    cursor.expected("an expression")
    return tree.Invalid(at=at)


def _unary(cursor: Cursor) -> Expression:
    operator = cursor.advance()
    touches_number = cursor.token.kind == "number" and not cursor.token.spaced
    cursor.descend(operator.at)
    operand = _operand(cursor)
    cursor.depth -= 1
    if operator.kind == "-" and touches_number and isinstance(operand, tree.Constant):
        at = Span(operator.at.line, operator.at.column, operand.at.width + 1)
        return tree.Constant(literals.within_limit(cursor, -operand.value, at), at=at)
    return tree.Unary(operator.kind, operand, at=operator.at)


def _number(cursor: Cursor) -> Expression:
    at = cursor.token.at
    return tree.Constant(literals.number(cursor), at=at)


def _text(cursor: Cursor) -> Expression:
    token = cursor.token
    return tree.Text(literals.string(cursor), token.text.startswith('"""'), at=token.at)


def _symbol(cursor: Cursor) -> Expression:
    token = cursor.advance()
    return tree.Symbol(token.text[1:], at=token.at)


def _word(cursor: Cursor) -> Expression:
    token, following = cursor.token, cursor.tokens[cursor.index + 1]
    if following.kind in _IN_CALLS and not following.spaced and cursor.at_call():
        name, at = cursor.long_name("an operation's name")
        return tree.Call(name, tuple([_argument(cursor) for _ in cursor.bracketed()]), at=at)
    cursor.advance()
    if token.text in literals.CONSTANTS:
        return tree.Constant(literals.CONSTANTS[token.text], at=token.at)
    if following.kind in SYMBOLS:
        if token.text == "peek":
            return tree.Peek(cursor.symbol(), at=token.at)
        if token.text == "thing" and (following.text == "custom" or cursor.peek().kind == "name"):
            return _thing(cursor, token.at)
        if token.text == "not":
            cursor.fail("there is no 'not' operator; write '!'", token.at)
    elif following.kind == "(":
        cursor.fail("a call's '(' must touch its name; remove the space before it")
    return tree.Symbol(token.text, at=token.at)


def _thing(cursor: Cursor, at: Span) -> Expression:
    custom = cursor.accept("custom")
    kind = literals.string(cursor, "the kind's name in quotes") if custom else cursor.symbol()
    selector = cursor.symbol("a selector such as 'id' or 'name'")
    cursor.descend(at)
    value = _operand(cursor)
    cursor.depth -= 1
    return tree.Thing(kind, selector, value, custom, at=at)


def _argument(cursor: Cursor) -> tree.Argument:
    first, name = cursor.token, None
    if first.kind in (*SYMBOLS, "string") and (mark := cursor.peek()).kind in (":", "="):
        name = literals.field_name(cursor)
        if cursor.advance().kind == "=":
            cursor.fail(f"write '{name}: value' to name an argument, or '==' to compare", mark.at)
    return tree.Argument(name, _operation(cursor), at=first.at)


def _list(cursor: Cursor) -> Expression:
    at = cursor.token.at
    return tree.ListOf(tuple([_operation(cursor) for _ in cursor.bracketed()]), at=at)


def _object(cursor: Cursor) -> Expression:
    at = cursor.token.at
    return tree.ObjectOf(tuple([_field(cursor) for _ in cursor.bracketed()]), at=at)


def _field(cursor: Cursor) -> tree.Field:
    first = cursor.token
    name = literals.field_name(cursor)
    if first.kind in SYMBOLS and cursor.token.kind in (",", "}", "end"):
        return tree.Field(name, tree.Symbol(name, at=first.at), at=first.at)
    if cursor.token.kind == "-":
        cursor.fail("a field's name that holds '-' goes in quotes")
    elif cursor.token.kind == "=":
        cursor.fail("expected ':' after a field's name, found '='")
    cursor.expect(":", "after a field's name")
    return tree.Field(name, _operation(cursor), at=first.at)


_PRIMARIES: dict[str, Callable[[Cursor], Expression]] = {
    "name": _word,
    "symbol": _symbol,
    "number": _number,
    "string": _text,
    "(": _enclosed,
    "[": _list,
    "{": _object,
    "!": _unary,
    "-": _unary,
    "@": lambda cursor: json_nodes.read(cursor, formula, bind=False)[1],
}
