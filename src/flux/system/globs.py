"""Glob patterns over relative paths, for searches and for policy rules alike.

Matching never backtracks exponentially. Braces are multiplied out, up to a limit, and each
wildcard but the last of its kind commits to the first place where what follows it fits. That
loses no match, because the next wildcard can take up whatever is left over.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias
from unicodedata import normalize

from flux.exceptions import InvalidValue
from flux.regexes import lazy_regex
from flux.values import excerpt

MAX_ALTERNATIVES = 1024
MAX_NESTING = 32

Atoms: TypeAlias = list[str]
"""A pattern without braces: `*`, `/`, and regular expressions of a fixed length."""

_TOKEN = lazy_regex(r"\\.|\[[!^]?+\]?+(?:\\.|[^\]\\])*+\]|.", re.DOTALL)
_CLASS_MEMBER = lazy_regex(r"\\?(.)(?:-\\?(.))?", re.DOTALL)
_DOT = re.escape(".")
_ANY_DEPTH = ["*", "*"]
_NO_CHOICE = lazy_regex(r"\\.|(\{\{[^{},\\]*\}\}|\{[^{},\\]*\})", re.DOTALL)
_ROUTE = lazy_regex(r"(?<![^/])\[+(?:\.\.\.)?[A-Za-z_]\w[\w=-]*\]+(?![^/.])")
"""A name such as `[id]`, `[id].tsx` or `[[...slug]]`, which web frameworks give to files."""


def compile_glob(
    pattern: str, *, ignore_case: bool = False, narrowly: bool = False
) -> Callable[[str], bool]:
    """A test of whole relative paths.

    It knows `*`, `?`, `[…]`, `**` and `{a,b}`, and a backslash makes the next character plain.
    A pattern without `/` matches at any depth, and any other starts at the root. `dir/**` and
    `dir/` match everything beneath `dir`. A leading dot is a character like any other.

    Brackets and braces also match themselves, so that a path matches as it is spelt on disk.
    The composed and the decomposed spelling of a letter match each other.
    Read `narrowly`, a name such as `[id]` or `{{name}}` matches only itself.
    """
    pattern = normalize("NFC", pattern)
    try:
        if not pattern:
            raise ValueError("it is empty")
        alternatives = _alternatives(_with_plain_names(pattern))
    except ValueError as error:
        raise InvalidValue(
            f"{excerpt(pattern)} is not a valid glob: {error}; a backslash makes a character plain"
        ) from None
    readings = [] if narrowly else [pattern, _escaped(pattern, "[]{}\\")]
    if "\\" not in pattern:
        readings += [_escaped(pattern, "[]"), _escaped(pattern, "[]{}")]
    for reading in dict.fromkeys(readings):
        with suppress(ValueError):
            alternatives += _alternatives(reading)
    source = "|".join(dict.fromkeys(map(_path_regex, alternatives)))
    fullmatch = re.compile(source, re.IGNORECASE if ignore_case else 0).fullmatch
    # With a final slash every name ends alike, the last one too.
    return lambda path: fullmatch(normalize("NFC", path) + "/") is not None


def compile_search(pattern: str) -> Callable[[Sequence[str]], list[str]]:
    """Picks the paths that match. Where a name such as `[id]` exists, that name is what is meant.

    A malformed pattern is refused only if it is no path's spelling either.
    """
    plain = _escaped(pattern, "[]{}\\")

    def select(paths: Sequence[str]) -> list[str]:
        try:
            matches = compile_glob(pattern)
        except InvalidValue:
            if pattern and (found := list(filter(compile_glob(plain), paths))):
                return found
            raise
        found = list(filter(matches, paths))
        if plain == pattern:
            return found
        return list(filter(compile_glob(pattern, narrowly=True), found)) or found

    return select


def _with_plain_names(pattern: str) -> str:
    """With a backslash before the brackets of a route, and before braces that offer no choice."""
    pattern = _ROUTE.sub(lambda name: _escaped(name[0], "[]"), pattern)
    return _NO_CHOICE.sub(lambda it: _escaped(it[0], "{}") if it[1] else it[0], pattern)


def _escaped(pattern: str, characters: str) -> str:
    return pattern.translate({ord(character): f"\\{character}" for character in characters})


def _alternatives(pattern: str) -> list[Atoms]:
    return _expand(iter(_TOKEN.findall(pattern)), depth=0)[0]


def _expand(tokens: Iterator[str], depth: int) -> tuple[list[Atoms], str]:
    """What the tokens up to the end of this branch stand for, and the token that ended it."""
    alternatives: list[Atoms] = [[]]
    for token in tokens:
        if depth and token in (",", "}"):
            return alternatives, token
        if token == "{":
            branches = _branches(tokens, depth + 1)
            if len(alternatives) * len(branches) > MAX_ALTERNATIVES:
                raise ValueError(f"its braces give more than {MAX_ALTERNATIVES} alternatives")
            alternatives = [head + tail for head in alternatives for tail in branches]
        else:
            atom = _atom(token)
            for atoms in alternatives:
                atoms.append(atom)
    if depth:
        raise ValueError("a '{' is never closed")
    return alternatives, ""


def _branches(tokens: Iterator[str], depth: int) -> list[Atoms]:
    if depth > MAX_NESTING:
        raise ValueError(f"its braces nest more than {MAX_NESTING} deep")
    branches: list[Atoms] = []
    ending = ","
    while ending == ",":
        alternatives, ending = _expand(tokens, depth)
        branches += alternatives
    return branches


def _atom(token: str) -> str:
    match token:
        case "*" | "/":
            return token
        case "?":
            return "[^/]"
        case "[":
            raise ValueError("a '[' is never closed")
        case "}":
            raise ValueError("a '}' closes nothing")
        case "\\":
            raise ValueError("it ends in a backslash")
    return _class_regex(token[1:-1]) if token[0] == "[" else re.escape(token[-1])


def _class_regex(body: str) -> str:
    negated = body[0] in "!^"
    members = ""
    for low, high in _CLASS_MEMBER.findall(body[1:] if negated else body):
        if high and high < low and len(body) > len("z-a"):  # A name, as in `[2024-01-31]`.
            return re.escape(f"[{body}]")
        if high and high < low:
            raise ValueError(f"the range {low}-{high} runs backwards")
        members += re.escape(low) + (f"-{re.escape(high)}" if high else "")
    return f"[^/{members}]" if negated else f"(?!/)[{members}]"


def _path_regex(atoms: Atoms) -> str:
    names = _split(atoms, "/")
    if len(names) == 1:
        names.insert(0, _ANY_DEPTH)
    elif not names[-1]:
        names[-1] = _ANY_DEPTH
    if names[-1] == _ANY_DEPTH:
        names.append(["*"])
    runs = [""]
    for name in names:
        if name == _ANY_DEPTH:
            runs.append("")
        elif name not in ([], [_DOT]):
            runs[-1] += _join(["".join(run) for run in _split(name, "*")], "[^/]") + "/"
    return _join(runs, "(?:[^/]*+/)")


def _join(runs: list[str], filler: str) -> str:
    """The runs in order, with any number of `filler` between each two."""
    if len(runs) == 1:
        return runs[0]
    first, *middle, last = runs
    return first + "".join(f"(?>{filler}*?{run})" for run in middle) + f"{filler}*{last}"


def _split(atoms: Atoms, separator: str) -> list[Atoms]:
    parts: list[Atoms] = [[]]
    for atom in atoms:
        if atom == separator:
            parts.append([])
        else:
            parts[-1].append(atom)
    return parts
