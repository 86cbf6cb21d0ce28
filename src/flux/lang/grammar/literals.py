"""What is known without running anything: strings, numbers, durations, types and plain data.

Every value made here can be written as JSON: numbers are finite, and strings are valid Unicode.
"""

import math
import re
from decimal import Decimal
from typing import TypeVar

from flux.exceptions import InvalidValue
from flux.lang.grammar.cursor import SYMBOLS, Cursor
from flux.lang.lexer import Token
from flux.lang.limits import MAX_DIGITS, check_digits
from flux.lang.tree import Secret, Span, Type
from flux.values import Json

Number = TypeVar("Number", bound=float)

CONSTANTS: dict[str, Json] = {"true": True, "false": False, "null": None}

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
_TYPES = {name.lower(): name for name in ("String", "Number", "Bool", "Any", "List")}
_ESCAPES = dict(zip("\"'\\/bfnrt", "\"'\\/\b\f\n\r\t", strict=True))
_ESCAPE = r"\\(?:u([0-9a-fA-F]{4})|(.))"


def string(cursor: Cursor, what: str = "a string") -> str:
    token = cursor.token
    if token.kind != "string":
        cursor.expected(what)
        return ""
    cursor.advance()
    quote = '"""' if token.text.startswith('"""') else token.text[0]
    text = token.text[len(quote) : -len(quote)]
    closed = len(token.text) >= 2 * len(quote) and token.text.endswith(quote)
    if len(quote) == 1 and "\\" in text:
        closed = closed and (len(text) - len(text.rstrip("\\"))) % 2 == 0
        text = _unescape(cursor, token, text) if closed else text
    if not closed:
        hint = ' on this line; text of several lines goes in """' if len(quote) == 1 else ""
        cursor.fail(f"unterminated string: expected a closing {quote}{hint}", token.at)
    if text.isascii():
        return text
    try:
        # The round trip joins the two halves of an escaped surrogate pair.
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        cursor.fail("this string holds a lone surrogate, which is not a character", token.at)
        return ""


def _unescape(cursor: Cursor, token: Token, text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code, letter = escape.groups()
        if code:
            return chr(int(code, 16))
        if letter not in _ESCAPES:
            at = Span(token.at.line, token.at.column + 1 + escape.start(), 2)
            fix = "it takes four hex digits" if letter == "u" else "write '\\\\' for a backslash"
            cursor.fail(f"invalid escape '{escape[0]}'; {fix}", at)
        return _ESCAPES.get(letter, "")

    return re.sub(_ESCAPE, character, text)


def number(cursor: Cursor) -> int | float:
    token = cursor.advance()
    if len(token.text) > MAX_DIGITS:
        cursor.fail(f"a number is longer than the limit of {MAX_DIGITS} digits", token.at)
        return 0
    if token.text.isdigit():
        return int(token.text)
    value = float(token.text)
    if not math.isfinite(value):
        cursor.fail("this number is too large; numbers must be finite", token.at)
        return 0
    if value < 2**53:
        return int(value) if value.is_integer() else value
    return int(Decimal(token.text))


def within_limit(cursor: Cursor, value: Number, at: Span) -> Number | int:
    """For a number that its sign or its unit has made longer than it was written."""
    try:
        if isinstance(value, int):
            check_digits(value)
    except InvalidValue as error:
        cursor.fail(str(error), at)
        return 1
    return value


def whole_number(cursor: Cursor, what: str = "a whole number") -> int:
    if not (cursor.token.kind == "number" and cursor.token.text.isdigit()):
        cursor.expected(what)
        return 1
    return int(number(cursor))


def duration(cursor: Cursor) -> int:
    at = cursor.token.at
    amount = whole_number(cursor, "a duration such as 250ms, 5s, 2m or 1h")
    if cursor.token.kind != "name" or cursor.token.spaced:
        return amount
    unit = _MILLISECONDS.get(cursor.choice("a unit of time", _MILLISECONDS), 1)
    return within_limit(cursor, amount * unit, at)


def type_name(cursor: Cursor) -> Type:
    token = cursor.token
    if token.kind != "name":
        cursor.expected("a type such as String, Number, Bool, Any or List<String>")
        return Type("Any", at=token.at)
    cursor.advance()
    name = _TYPES.get(token.text.lower(), token.text)
    if name != "List" or not cursor.accept("<"):
        return Type(name, at=token.at)
    cursor.descend(token.at)
    item = type_name(cursor)
    cursor.depth -= 1
    if (mark := cursor.token).kind == ">=":  # As in `x: List<Any>= []`.
        cursor.token = Token("=", "=", mark.at, mark.offset + 1, False)
    else:
        cursor.expect(">", "to close 'List<'")
    return Type(name, item, at=token.at)


def annotation(cursor: Cursor) -> Type | None:
    return type_name(cursor) if cursor.accept(":") else None


def field_name(cursor: Cursor) -> str:
    if cursor.token.kind in SYMBOLS:
        return cursor.symbol()
    return string(cursor, "a field's name")


def word(cursor: Cursor, what: str) -> str:
    """A name, bare or quoted."""
    return string(cursor) if cursor.token.kind == "string" else cursor.long_name(what)[0]


def data(cursor: Cursor, *, setting: bool = False) -> Json:
    """A literal value. A setting may also hold bare words and secrets."""
    token = cursor.token
    match token.kind:
        case "string":
            return string(cursor)
        case "number":
            return number(cursor)
        case "-" if cursor.peek().kind == "number":
            cursor.advance()
            return within_limit(cursor, -number(cursor), token.at)
        case "[":
            return [data(cursor, setting=setting) for _ in cursor.bracketed()]
        case "{":
            fields = {}
            for _ in cursor.bracketed():
                at, name = cursor.token.at, field_name(cursor)
                if name in fields:
                    cursor.report(f"field '{name}' is given twice; remove one", at)
                cursor.expect(":", "after a field's name")
                fields[name] = data(cursor, setting=setting)
            return fields
        case "name" if token.text in CONSTANTS and cursor.run_length() == 1:
            return CONSTANTS[cursor.advance().text]
        case "name" if setting:
            if token.text == "secret" and cursor.peek().kind in ("string", "name"):
                cursor.advance()
                return Secret(string(cursor, "a variable's name in quotes"), at=token.at)
            return cursor.long_name("a word")[0]
    cursor.expected("a value" if setting else 'a literal such as "text", 1, true or null')
    return None
