"""Blocks, and the statements that hold them.

A block is read whatever became of its header, and a misspelt keyword is read as the one that was
meant, so that one mistake gives one error. A rule starts just past its keyword; `rest` holds the
lines that follow, from which it takes its `else`, `catch` or `finally`.
"""

from collections import deque
from collections.abc import Callable, Collection
from typing import TypeAlias

from msgspec.structs import replace

from flux.lang import tree
from flux.lang.grammar import headers, literals, simple
from flux.lang.grammar.cursor import MAX_NESTING, SYMBOLS, TOO_DEEP, Cursor, nearest, one_of
from flux.lang.grammar.expressions import PRECEDENCE, expression
from flux.lang.lexer import Line
from flux.lang.tree import Block, Span, Statement

Lines: TypeAlias = deque[Line]

_OPERANDS = frozenset({*SYMBOLS, "string", "number"})
_FOREIGN = {
    "if": ("when", "write 'when condition'"),
    "for": ("each", "write 'each item in list'"),
    "while": ("repeat", "every loop needs a bound, so write 'repeat 10, until: condition'"),
    "switch": ("match", "write 'match value'"),
}
_CLAUSES = {
    "else": "must follow the block of a 'when' or an 'unless', at the same indentation",
    "catch": "must follow the block of a 'try', at the same indentation",
    "finally": "must follow the block of a 'scope', at the same indentation",
    "case": "must be indented under a 'match' or a 'route'",
    "default": "must be indented under a 'match' or a 'route'",
    "branch": "must be indented under a 'parallel', a 'race' or a 'fallback'",
    "step": "must be indented under a 'saga'",
    "undo": "must follow a 'step' of a 'saga', at the same indentation",
    "until": "must be the first line in a 'repeat' or a 'loop'",
}


def block(parent: Cursor, lines: list[Line], depth: int) -> Block:
    if lines and depth > MAX_NESTING:
        Cursor(lines[0], parent.state).fail(TOO_DEEP)
        return ()
    statements: list[Statement] = []
    effects: list[str] = []
    rest = deque(lines)
    while rest:
        cursor = Cursor(rest.popleft(), parent.state, depth)
        if cursor.token.kind == "@" and cursor.peek().text == "effect":
            effects += simple.effect(cursor)
            if not (rest and _takes_effects(Cursor(rest[0], parent.state))):
                cursor.report("'@effect' must stand on the line above a bind", cursor.tokens[0].at)
            continue
        statement = _statement(cursor, rest)
        if effects and isinstance(statement, tree.Bind | tree.Memo):
            statement = replace(statement, effects=tuple(effects))
        effects.clear()
        statements.append(statement)
    return tuple(statements)


def _takes_effects(cursor: Cursor) -> bool:
    if simple.at_bind(cursor):
        return cursor.peek().kind != "+="
    return cursor.token.text in ("memo", "@")


def _statement(cursor: Cursor, rest: Lines) -> Statement:
    at = cursor.token.at
    if simple.at_bind(cursor):
        statement = simple.assignment(cursor)
    elif (keyword := _keyword(cursor)) is None:
        statement = simple.evaluate(cursor)
    else:
        cursor.advance()
        if keyword in _CLAUSES:
            cursor.fail(f"'{keyword}' {_CLAUSES[keyword]}", at)
            return tree.Seq(_optional_body(cursor), at=at)
        if keyword in _BLOCKS:
            return _BLOCKS[keyword](cursor, at, rest)
        statement = simple.ONE_LINERS[keyword](cursor, at)
    cursor.finish_flat()
    if not cursor.line.children:
        return statement
    # Stray lines stay in the tree, so that what they bind is not reported as unbound.
    stray = _optional_body(cursor)
    if clause := _clause(cursor, rest, "else") or _clause(cursor, rest, "catch"):
        clause.quiet = True
        stray += _optional_body(clause)
    return tree.Seq((statement, *stray), at=at)


def _keyword(cursor: Cursor) -> str | None:
    """The keyword that opens the line, or the one that was meant; None for an expression."""
    word, following, opens_block = cursor.token.text, cursor.peek(), bool(cursor.line.children)
    if cursor.token.kind != "name" or following.kind == ".":
        return None
    if not following.spaced and cursor.at_call():
        # `when(c)` and `return(x)` are headers; `repeat(…)` and `verify(…)` are calls.
        header = word in ("return", "assert") or (opens_block and word != "repeat")
        if not header or following.kind != "(":
            return None
    elif not (opens_block or following.kind in _OPERANDS or word in ("return", "assert")):
        infix = following.kind in PRECEDENCE and following.kind != "-"
        if infix or word in cursor.state.bound or word not in KEYWORDS:
            return None
    if word in KEYWORDS:
        return word
    if word in ("do", "peek", "thing", "not") or following.text in ("and", "or"):
        return None
    if word in _FOREIGN:
        meant, advice = _FOREIGN[word]
        cursor.report(f"there is no '{word}' statement; {advice}")
        return meant
    near = nearest(word, (*_BLOCKS, *_CLAUSES) if opens_block else simple.ONE_LINERS)
    if near is None or following.kind == "(":
        return None
    cursor.report(f"unknown statement '{word}'; did you mean '{near}'?")
    return near


def _optional_body(cursor: Cursor) -> Block:
    cursor.finish()
    return block(cursor, cursor.line.children, cursor.depth + 1)


def _body(cursor: Cursor) -> Block:
    _need_children(cursor, "an indented block")
    return block(cursor, cursor.line.children, cursor.depth + 1)


def _need_children(cursor: Cursor, what: str) -> None:
    cursor.finish()
    if not cursor.line.children:
        first = cursor.tokens[0]
        cursor.report(f"expected {what} under this '{first.text}'", first.at)


def _clause(header: Cursor, rest: Lines, keyword: str, *foreign: str) -> Cursor | None:
    """Takes the next line if it continues the header's statement, and steps past its keyword."""
    if not rest:
        return None
    cursor = Cursor(rest[0], header.state, header.depth)
    word = cursor.token.text
    if cursor.token.kind != "name" or simple.at_bind(cursor):
        return None
    if word == keyword:
        if _keyword(cursor) is None:
            return None
    elif not cursor.line.children or word in KEYWORDS:
        return None
    elif word in foreign or nearest(word, KEYWORDS) == keyword:
        cursor.report(f"unknown statement '{word}'; did you mean '{keyword}'?")
    else:
        return None
    rest.popleft()
    cursor.advance()
    return cursor


def _parts(cursor: Cursor, keywords: Collection[str]) -> list[tuple[str, Span, Cursor]]:
    """The lines of a block that holds only clauses, each just past its keyword."""
    _need_children(cursor, f"an indented {one_of(keywords)}")
    parts = []
    for part in cursor.children():
        keyword, at = part.token.text, part.token.at
        if keyword not in keywords:
            part.expected(f"{one_of(keywords)} inside '{cursor.tokens[0].text}'", keywords)
        part.advance()
        parts.append((keyword, at, part))
    return parts


def _when(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    condition = expression(cursor)
    body, otherwise = _body(cursor), None
    while clause := _clause(cursor, rest, "else", "elif", "elsif"):
        chained = clause.token.kind not in ("end", ":")
        if chained:
            clause.fail("'else' takes no condition; indent a 'when' under it, or use 'match'")
        otherwise = (*(otherwise or ()), *_optional_body(clause))
        if not chained:
            break
    return tree.When(condition, body, otherwise, cursor.tokens[0].text == "unless", at=at)


def _cases(cursor: Cursor, at: Span, *, labels: bool) -> Statement:
    """A `match` or, with `labels`, a `route`."""
    subject, cases, default = expression(cursor), [], None
    for keyword, part_at, part in _parts(cursor, ("case", "default")):
        if keyword == "case":
            value = literals.string(part, "a label in quotes") if labels else literals.data(part)
            cases.append(tree.Case(value, _optional_body(part), at=part_at))
            continue
        if default is not None and not cursor.quiet:
            part.report("there can be only one 'default'; remove one", part_at)
        cursor.quiet |= part.failed
        default = (*(default or ()), *_optional_body(part))
    return (tree.Route if labels else tree.Match)(subject, tuple(cases), default, at=at)


def _arms(cursor: Cursor, *, named: bool) -> tuple[tree.Arm, ...]:
    arms = []
    for _, at, part in _parts(cursor, ("branch",)):
        has_name = named or part.token.kind in SYMBOLS
        name = part.binding("a name for the branch") if has_name else None
        arms.append(tree.Arm(name or None, _optional_body(part), at=at))
    return tuple(arms)


def _fallback(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    into = headers.result(cursor)
    return tree.Fallback(_arms(cursor, named=False), into, at=at)


def _race(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    duration, into = literals.duration(cursor), headers.result(cursor)
    return tree.Race(duration, _arms(cursor, named=True), into, at=at)


def _need_bound(cursor: Cursor, at: Span, example: str, *options: str) -> None:
    token = cursor.token
    option = token.text in options and cursor.peek().kind not in ("end", ",", "->")
    if option or token.kind in ("end", ",", "->", ":"):
        cursor.fail(f"'{cursor.tokens[0].text}' needs a bound, as in '{example}'", at)


def _rounds(cursor: Cursor, until: tree.Expression | None) -> tuple[Block, tree.Expression | None]:
    """A loop's body, and its condition, which may be the body's first line."""
    lines = cursor.line.children
    first = next(cursor.children(), None)
    if first is None or first.token.text != "until" or simple.at_bind(first):
        return _body(cursor), until
    if until is not None:
        first.report("this loop already has an 'until'; remove one")
    first.advance()
    until = expression(first)
    first.finish_flat()
    return block(cursor, lines[1:], cursor.depth + 1), until


def _repeat(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    _need_bound(cursor, at, "repeat 10", "until")
    count = expression(cursor)
    if cursor.tokens[0].text == "while":  # What follows it was never meant as a count.
        count = tree.Invalid(at=count.at)
    found = headers.options(cursor, {"until": expression}, into=True)
    return tree.Repeat(count, *_rounds(cursor, found.get("until")), found.get("into"), at=at)


def _loop(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    if not cursor.accept("for") or cursor.token.kind == "end":
        cursor.fail("'loop' needs a bound, as in 'loop for 1m, every: 5s'", at)
    duration = literals.duration(cursor)
    found = headers.options(cursor, {"every": literals.duration, "until": expression}, into=True)
    every = headers.required(cursor, found, "every", "5s")
    body, until = _rounds(cursor, found.get("until"))
    return tree.Loop(duration, every, body, until, found.get("into"), at=at)


def _each(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    name = cursor.binding("a name for the item, as in 'each item in list'")
    cursor.expect("in", "and a list after the item's name")
    items = expression(cursor)
    found = headers.options(cursor, {"parallel": expression}, into=True, flat=True)
    return tree.Each(name, items, _body(cursor), **found, at=at)


def _seq(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    into = headers.result(cursor)
    return tree.Seq(_body(cursor), into, at=at)


def _try(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    body = _body(cursor)
    if not (clause := _clause(cursor, rest, "catch", "except")):
        return tree.Try(body, at=at)
    error = clause.binding() if clause.token.kind in SYMBOLS else None
    return tree.Try(body, error, _optional_body(clause), at=at)


def _retry(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    rules = {"backoff": headers.backoff, "delay": literals.duration}
    _need_bound(cursor, at, "retry 3", *rules)
    attempts = literals.whole_number(cursor, "a number of attempts, as in 'retry 3'")
    found = headers.options(cursor, rules, into=True)
    backoff, delay = found.get("backoff", "none"), found.get("delay")
    return tree.Retry(attempts, _body(cursor), backoff, delay, found.get("into"), at=at)


def _timeout(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    duration, into = literals.duration(cursor), headers.result(cursor)
    return tree.Timeout(duration, _body(cursor), into, at=at)


def _budget(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    calls, into = literals.whole_number(cursor, "a number of calls"), headers.result(cursor)
    return tree.Budget(calls, _body(cursor), into, at=at)


def _with_tools(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    tools = []
    if cursor.token.kind == "[":
        tools = [literals.word(cursor, "an operation's name") for _ in cursor.bracketed()]
    else:
        cursor.expected("a list of operations, as in 'with_tools [\"read\"]'")
    unreadable, into = cursor.failed, headers.result(cursor)
    if unreadable:  # With half a list, the body's calls would be reported as outside it.
        return tree.Seq(_body(cursor), into, at=at)
    return tree.WithTools(tuple(tools), _body(cursor), into, at=at)


def _confirm(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    message = expression(cursor)
    risk = headers.options(cursor, {"risk": headers.risk}).get("risk")
    return tree.Confirm(message, _optional_body(cursor), risk, at=at)


def _throttle(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    name = expression(cursor)
    found = headers.options(cursor, {"max": literals.whole_number, "per": literals.duration})
    most = headers.required(cursor, found, "max", "10")
    window = headers.required(cursor, found, "per", "1m")
    return tree.Throttle(name, most, window, _body(cursor), at=at)


def _debounce(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    name = expression(cursor)
    found = headers.options(cursor, {"wait": literals.duration})
    return tree.Debounce(name, headers.required(cursor, found, "wait", "1s"), _body(cursor), at=at)


def _once(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    label, into = expression(cursor), headers.result(cursor)
    return tree.Once(label, _body(cursor), into, at=at)


def _scope(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    acquire = simple.bind(cursor) if cursor.token.kind in SYMBOLS else None
    body = _optional_body(cursor)
    clause = _clause(cursor, rest, "finally")
    return tree.Scope(acquire, body, _optional_body(clause) if clause else None, at=at)


def _saga(cursor: Cursor, at: Span, rest: Lines) -> Statement:
    steps: list[tree.SagaStep] = []
    for keyword, part_at, part in _parts(cursor, ("step", "undo")):
        if keyword == "undo" and steps and steps[-1].undo is None:
            steps[-1] = replace(steps[-1], undo=_optional_body(part))
            continue
        if keyword == "undo":
            part.report("each 'undo' must follow a 'step' of its own", part_at)
        steps.append(tree.SagaStep(_optional_body(part), at=part_at))
    return tree.Saga(tuple(steps), at=at)


_BLOCKS: dict[str, Callable[[Cursor, Span, Lines], Statement]] = {
    "when": _when,
    "unless": _when,
    "match": lambda cursor, at, rest: _cases(cursor, at, labels=False),
    "route": lambda cursor, at, rest: _cases(cursor, at, labels=True),
    "fallback": _fallback,
    "parallel": lambda cursor, at, rest: tree.Parallel(_arms(cursor, named=True), at=at),
    "race": _race,
    "repeat": _repeat,
    "loop": _loop,
    "each": _each,
    "seq": _seq,
    "try": _try,
    "retry": _retry,
    "timeout": _timeout,
    "budget": _budget,
    "with_tools": _with_tools,
    "confirm": _confirm,
    "throttle": _throttle,
    "debounce": _debounce,
    "once": _once,
    "scope": _scope,
    "saga": _saga,
    "pipe": lambda cursor, at, rest: simple.pipe(cursor, at),
    "ctx": lambda cursor, at, rest: simple.pack(cursor, at),
}
KEYWORDS = frozenset({*_BLOCKS, *_CLAUSES, *simple.ONE_LINERS})
