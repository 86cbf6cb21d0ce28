"""Statements that hold no other statement.

A rule starts just past its keyword, and is given that keyword's position.
"""

from collections.abc import Callable

from flux.lang import tree
from flux.lang.grammar import headers, json_nodes, literals
from flux.lang.grammar.cursor import SYMBOLS, Cursor
from flux.lang.grammar.expressions import command, expression, json_bind
from flux.lang.tree import Span, Statement


def at_bind(cursor: Cursor) -> bool:
    if cursor.token.kind not in SYMBOLS:
        return False
    mark = cursor.peek().kind
    return mark in ("=", "+=") or (mark == ":" and cursor.peek(2).kind == "name")


def bind(cursor: Cursor) -> tree.Bind:
    at = cursor.token.at
    name, declared = _target(cursor)
    return tree.Bind(name, command(cursor), declared, at=at)


def assignment(cursor: Cursor) -> Statement:
    if cursor.peek().kind != "+=":
        return bind(cursor)
    at, name = cursor.token.at, cursor.symbol()
    mark = cursor.advance()
    added = cursor.tokens[cursor.index : -1]
    if any(token.kind not in (*SYMBOLS, ",") for token in added):
        term = added[0].text if len(added) == 1 and added[0].kind == "number" else "…"
        advice = f"write '{name} = {name} + {term}'"
        cursor.fail(f"'+=' only adds symbols to a context pack; {advice}", mark.at)
    return tree.Extend(name, _members(cursor), at=at)


def evaluate(cursor: Cursor) -> Statement:
    first = cursor.token
    if json_nodes.at_bind(cursor):
        name, value = json_bind(cursor)
        return tree.Bind(name, value, at=first.at) if name else tree.Evaluate(value, at=first.at)
    value = command(cursor)
    if cursor.token.kind == "=" and isinstance(value, tree.Access):
        cursor.fail("values are immutable, so only a name can be bound; write '==' to compare")
    elif cursor.token.kind == "->":
        cursor.fail("'->' binds a block's result; for a value, write 'name = …'")
    elif isinstance(value, tree.Symbol) and cursor.token.kind in ("string", "number", "symbol"):
        cursor.fail(
            f"unknown statement '{value.name}'; a call is written '{value.name}(…)'", first.at
        )
    cursor.finish()
    if cursor.failed:
        value = tree.Invalid(at=first.at)
    return tree.Evaluate(value, at=first.at)


def effect(cursor: Cursor) -> list[str]:
    """`@effect(tag)`, from its `@`."""
    cursor.advance()
    cursor.advance()
    if cursor.token.kind != "(" or cursor.peek().kind == ")":
        cursor.fail("'@effect' needs a tag, as in '@effect(network)'")
        return []
    tags = [literals.word(cursor, "an effect's name") for _ in cursor.bracketed()]
    cursor.finish_flat()
    return [] if cursor.failed else tags


def pipe(cursor: Cursor, at: Span) -> Statement:
    into = headers.result(cursor)
    if not cursor.line.children:
        cursor.report("'pipe' needs an indented call on each of the next lines", at)
    calls = []
    for step in cursor.children():
        if call := _call(step, "each line of a 'pipe' must be a call"):
            calls.append(call)
        step.finish_flat()
    return tree.Pipe(tuple(calls), into, at=at)


def pack(cursor: Cursor, at: Span) -> Statement:
    name = cursor.binding("a name for the context pack")
    cursor.finish()
    purpose, budget = None, None
    members: dict[str, tuple[tree.Symbol, ...]] = {"include": (), "exclude": ()}
    for line in cursor.children():
        key_at = line.token.at
        key = line.choice("a line of a context pack", ("purpose", "budget", *members))
        if key in members:
            members[key] += _members(line)
        elif key == "purpose" and purpose is None:
            purpose = expression(line)
        elif key == "budget" and budget is None:
            budget = literals.whole_number(line, "a number of characters")
        else:
            line.fail(f"'{key}' is given twice; remove one", key_at)
        line.finish_flat()
    return tree.Pack(name, purpose, budget, members["include"], members["exclude"], at=at)


def _target(cursor: Cursor) -> tuple[str, tree.Type | None]:
    name, declared = cursor.binding(), literals.annotation(cursor)
    cursor.expect("=", "and a value to bind")
    return name, declared


def _members(cursor: Cursor) -> tuple[tree.Symbol, ...]:
    members: list[tree.Symbol] = []
    while not members or cursor.accept(","):
        at = cursor.token.at
        members.append(tree.Symbol(cursor.symbol("the name of a pack's member"), at=at))
    return () if cursor.failed else tuple(members)


def _call(cursor: Cursor, rule: str) -> tree.Call | None:
    at, value = cursor.token.at, command(cursor)
    if isinstance(value, tree.Call):
        return value
    cursor.fail(f"{rule}, such as 'read(path)'", at)
    return None


def _return(cursor: Cursor, at: Span) -> Statement:
    bare = cursor.token.kind == "end"
    return tree.Return(tree.Constant(None, at=at) if bare else command(cursor), at=at)


def _assert(cursor: Cursor, at: Span) -> Statement:
    condition = expression(cursor)
    return tree.Assert(condition, expression(cursor) if cursor.accept(",") else None, at=at)


def _verify(cursor: Cursor, at: Span) -> Statement:
    subject = expression(cursor)
    cursor.expect("contains", "and the text to look for")
    wanted = expression(cursor)
    return tree.Verify(subject, wanted, expression(cursor) if cursor.accept(":") else None, at=at)


def _memo(cursor: Cursor, at: Span) -> Statement:
    name, declared = _target(cursor)
    if call := _call(cursor, "'memo' remembers the result of a call"):
        return tree.Memo(name, call, declared, at=at)
    return tree.Bind(name, tree.Invalid(at=at), declared, at=at)


def _checkpoint(cursor: Cursor, at: Span) -> Statement:
    return tree.Checkpoint(literals.string(cursor, "a label in quotes"), at=at)


def _await(cursor: Cursor, at: Span) -> Statement:
    name, declared = _target(cursor) if at_bind(cursor) else (None, None)
    source = expression(cursor)
    condition = headers.options(cursor, {"when": expression}).get("when")
    return tree.Await(source, name, declared, condition, at=at)


ONE_LINERS: dict[str, Callable[[Cursor, Span], Statement]] = {
    "return": _return,
    "goal": lambda cursor, at: tree.Goal(literals.string(cursor, "the goal in quotes"), at=at),
    "assert": _assert,
    "verify": _verify,
    "memo": _memo,
    "checkpoint": _checkpoint,
    "await": _await,
}
