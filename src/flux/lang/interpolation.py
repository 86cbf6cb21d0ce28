"""Filling a string literal's holes. The template is scanned once, and inserted text never."""

import re
from collections.abc import Callable
from functools import reduce

from msgspec import Struct

from flux.lang.limits import check_length
from flux.lang.semantics import MISSING, access, follow
from flux.values import Object, to_text

_PATH = r"\$?[A-Za-z_]\w*(?:(?:\.\w+)+\??)?"
_BRACE = re.compile(rf"\{{\{{({_PATH})\}}\}}|\{{({_PATH})\}}|\{{\{{?|\}}", re.ASCII)


class Hole(Struct, frozen=True):
    """`{symbol.path}`. It gives `unfilled` if the symbol is unbound, or cannot have the path."""

    symbol: str
    path: str
    optional: bool
    unfilled: str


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


def compile_template(template: str, *, lenient: bool = False) -> Callable[[Object], str]:
    """If `lenient`, every path reads as though it ended in `?`."""
    parts = split_template(template)
    if len(parts) == 1 and isinstance(whole := parts[0], str):
        return lambda env: whole
    parts = [part for part in parts if part]

    def fill(env: Object) -> str:
        pieces, size = [], 0
        for part in parts:
            piece = part if isinstance(part, str) else _filled(part, env, lenient)
            pieces.append(piece)
            size += len(piece)
            check_length(size)
        return "".join(pieces)

    return fill


def _filled(hole: Hole, env: Object, lenient: bool) -> str:
    value = env.get(hole.symbol, MISSING)
    if hole.path and isinstance(value, list | dict):
        if lenient or hole.optional:
            value = follow(value, hole.path)
        else:
            value = reduce(access, hole.path.split("."), value)
    elif hole.path:
        value = follow(value, hole.path, MISSING)
    return hole.unfilled if value is MISSING else to_text(value)
