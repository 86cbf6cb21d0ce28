"""One version of a document, for hover and go-to-definition. Positions are `tree.Span`s."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec import Struct

from flux.lang.ide.callables import Callables, spell_slot
from flux.lang.ide.scopes import in_scope, lines_of, path_to
from flux.lang.ide.words import Word, words_of
from flux.lang.parser import parse
from flux.lang.signature import Signature
from flux.lang.tree import Span

_HOLE = re.compile(r"\{(\$?[A-Za-z_]\w*)[\w.?]*\}", re.ASCII)


class Declared(Struct, frozen=True):
    """A declaration's name and extent: from the row of its name, `at`, to `last_row`."""

    kind: str
    name: str
    at: Span
    last_row: int


class Hover(Struct, frozen=True):
    """A hover's content: `code` in Flux syntax, and `notes` as paragraphs of plain text."""

    code: str
    notes: tuple[str, ...] = ()


class Document:
    def __init__(self, source: str) -> None:
        self._program = parse(source)[0]
        self._rows = self._program.source.split("\n")
        self._lines = lines_of(self._program.source)

    @cached_property
    def words(self) -> list[Word]:
        return words_of(self._program, self._lines)

    def declarations(self) -> Iterator[Declared]:
        names = {word.at.line: word.at for word in self.words if word.role == "declaration"}
        headers = {line.tokens[0].at.line: line for line in self._lines}
        for each in self._program.declarations:
            last = path_to([headers[each.at.line]], len(self._rows))[-1].tokens[-2]
            last_row = last.at.line + last.text.count("\n")
            yield Declared(
                each.kind, each.name or each.kind, names.get(each.at.line, each.at), last_row
            )

    def word_at(self, row: int, column: int) -> Word | None:
        """The word at a position. One just past a word counts, unless another begins there."""
        words = [word for word in self.words if word.at.line == row]
        word = next((w for w in words[::-1] if 0 <= column - w.at.column <= w.at.width), None)
        if (word is None or word.role == "string") and row <= len(self._rows):
            for hole in _HOLE.finditer(self._rows[row - 1]):
                if hole.start(1) < column <= hole.end(1) + 1:
                    at = Span(row, hole.start(1) + 1, len(hole[1]))
                    return Word(at, hole[1].removeprefix("$"), "symbol")
        return word

    def definition(self, word: Word) -> Span | None:
        """Where this text declares the word, or last binds it."""
        if word.role == "bind":
            return word.at
        if word.role == "symbol":
            path = path_to(self._lines, word.at.line)
            bind = in_scope(path).get(word.text) if path else None
            return bind.at if bind else None
        name = word.text.partition(".")[0] if word.names == ("channel",) else word.text
        found = (each for each in self.declarations() if each.kind in word.names)
        return next((each.at for each in found if each.name == name), None)

    def hover(
        self, word: Word, signatures: Mapping[str, Signature], described: Mapping[str, str]
    ) -> Hover | None:
        callables = Callables(self._program, signatures, described)
        if "op" in word.names and word.text in callables.signatures:
            notes = callables.description(word.text), callables.effects_note(word.text)
            return Hover(callables.heading(word.text), tuple(filter(None, notes)))
        if word.role == "argument" and (callee := callables.signatures.get(word.of)):
            slots = (slot for slot in callee.slots if slot.name == word.text)
            return next(
                (Hover(spell_slot(s), (f"A parameter of {word.of}.",)) for s in slots), None
            )
        if word.role == "key" and word.of:
            return Hover(word.text, (f"Takes {word.of}.",))
        at = self.definition(word)
        return Hover(self._rows[at.line - 1].strip()) if at else None
