"""String interpolation. A template is scanned once, and inserted text never is."""

import re
from collections.abc import Callable

from msgspec import Struct

from flux.lang.effort import TooSlow, is_large
from flux.lang.limits import check_length
from flux.lang.semantics import MISSING, follow, lookup, quickly
from flux.regexes import lazy_regex
from flux.values import Json, Object, to_text

_PATH = r"\$?[A-Za-z_]\w*(?:(?:\.\w+)+\??)?"
_BRACE = lazy_regex(rf"\{{\{{({_PATH})\}}\}}|\{{({_PATH})\}}|\{{\{{?|\}}", re.ASCII)
_quick_lookup = quickly(lookup)


class Hole(Struct, frozen=True):
    """`{symbol.path}`. It gives `unfilled` if the symbol is unbound."""

    symbol: str
    path: str
    optional: bool
    unfilled: str


def single_holes(template: str) -> list[str]:
    """The symbols in single braces, less those like a shell's `${HOME}` and RE2's `\\p{Han}`."""
    found = []
    for brace in _BRACE.finditer(template):
        name = (brace[2] or "").removeprefix("$").partition(".")[0]
        foreign = ("\\p", "\\P", "$") if name.isupper() else ("\\p", "\\P")
        if name and not template.endswith(foreign, 0, brace.start()):
            found.append(name)
    return found


def split_template(template: str) -> list[str | Hole]:
    """Text and holes in turn, with text first and last, and doubled braces made single."""
    parts: list[str | Hole] = []
    text: list[str] = []
    opened: list[str] = []
    position = 0
    while brace := _BRACE.search(template, position):
        text.append(template[position : brace.start()])
        position = brace.end()
        if written := brace[1] or brace[2]:
            symbol, _, path = written.removeprefix("$").removesuffix("?").partition(".")
            parts += "".join(text), Hole(symbol, path, written.endswith("?"), f"{{{written}}}")
            text = []
            continue
        text.append(brace[0][0])
        if brace[0] != "}":
            opened.append(brace[0])
        elif opened[-1:] == ["{"]:
            opened.pop()
        elif opened and template.startswith("}", position):
            opened.pop()
            position += 1
    return [*parts, "".join(text) + template[position:]]


def compile_template(
    template: str, *, lenient: bool = False, optional: bool = False, quick: bool = False
) -> Callable[[Object], str]:
    """If `lenient`, a path that leads nowhere from other than a list or an object stays as written.

    If `optional`, every path reads as though it ended in `?`. Both are for runs that 0.1.0 began.
    If `quick`, it raises `TooSlow` in place of slow work.
    """
    parts = split_template(template)
    if len(parts) == 1 and isinstance(whole := parts[0], str):
        return lambda env: whole
    parts = [part for part in parts if part]

    def fill(env: Object) -> str:
        pieces, size = [], 0
        for part in parts:
            if isinstance(part, str):
                piece = part
            elif not quick or (piece := _quick_text(part, env)) is MISSING:
                piece = _filled(part, env, lenient, optional)
            pieces.append(piece)
            size += len(piece)
            check_length(size)
        return "".join(pieces)

    return fill


def _quick_text(hole: Hole, env: Object) -> Json:
    """The hole's text, or `MISSING` if it is null or leads nowhere. It may raise `TooSlow`."""
    value = env.get(hole.symbol)
    for key in hole.path.split(".") if hole.path else ():
        value = value.get(key) if type(value) is dict else _quick_lookup(value, key)
    if type(value) is str:
        return value
    if is_large(value):
        raise TooSlow
    return MISSING if value is None else to_text(value)


def _filled(hole: Hole, env: Object, lenient: bool, optional: bool) -> str:
    value = env.get(hole.symbol, MISSING)
    if hole.path and value is not MISSING:
        if lenient and not isinstance(value, list | dict):
            value = follow(value, f"{hole.path}?", MISSING)
        else:
            value = follow(value, f"{hole.path}?" if optional or hole.optional else hole.path)
    return hole.unfilled if value is MISSING else to_text(value)
