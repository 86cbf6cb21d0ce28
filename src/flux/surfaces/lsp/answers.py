"""The language service's answers about one version of a text, in the protocol's terms."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from lsprotocol import types as lsp
from msgspec import Struct

from flux.built_in import WITH_SHELL
from flux.host.entrypoints import signatures
from flux.lang.check import check
from flux.lang.diagnostics import InvalidProgram
from flux.lang.formatting import format_source
from flux.lang.ide import completions
from flux.lang.ide.document import Document
from flux.lang.signature import Signature
from flux.surfaces.lsp.positions import Positions

_TOKEN_TYPES = {
    **{role: role for role in ("keyword", "type", "string", "number", "comment")},
    **dict.fromkeys(("declaration", "call"), "function"),
    **dict.fromkeys(("symbol", "bind"), "variable"),
    **dict.fromkeys(("field", "key"), "property"),
    "argument": "parameter",
    "value": "enumMember",
}
LEGEND = lsp.SemanticTokensLegend(sorted(set(_TOKEN_TYPES.values())), ["declaration"])
_ITEM_KINDS = {
    "keyword": lsp.CompletionItemKind.Keyword,
    "operation": lsp.CompletionItemKind.Method,
    "function": lsp.CompletionItemKind.Function,
    "parameter": lsp.CompletionItemKind.Field,
    "symbol": lsp.CompletionItemKind.Variable,
    "key": lsp.CompletionItemKind.Property,
    "type": lsp.CompletionItemKind.Class,
    "value": lsp.CompletionItemKind.Value,
}
_SYMBOL_KINDS = {
    **dict.fromkeys(("flow", "journey", "agent_loop"), lsp.SymbolKind.Function),
    "op": lsp.SymbolKind.Method,
    "trigger": lsp.SymbolKind.Event,
}
_SEVERITIES = {"error": lsp.DiagnosticSeverity.Error, "warning": lsp.DiagnosticSeverity.Warning}
_MARKUP = re.compile(r"[\\\[\]<]")
MOST_DIAGNOSTICS = 500


class Known(Struct, frozen=True):
    """The operations that a workspace's programs can call, and its saved ops' and flows' files."""

    signatures: Mapping[str, Signature]
    described: Mapping[str, str]
    files: Mapping[tuple[str, str], Path]


class Answers:
    def __init__(self, uri: str, source: str, encoding: str) -> None:
        self._uri, self._source = uri, source
        self._file = uri.rpartition("/")[2]
        self._positions = Positions(source, encoding)

    @cached_property
    def _document(self) -> Document:
        return Document(self._source)

    def diagnostics(self, known: Known) -> list[lsp.Diagnostic]:
        return [
            lsp.Diagnostic(
                self._positions.range(problem.at),
                message=problem.message,
                severity=_SEVERITIES[problem.severity],
                source="flux",
            )
            for problem in check(self._source, self._file, known.signatures)[1][:MOST_DIAGNOSTICS]
        ]

    def completion(self, position: lsp.Position, known: Known) -> list[lsp.CompletionItem]:
        offset = self._positions.offset(position)
        found = completions(self._source, offset, known.signatures, known.described)
        typed = self._positions.back_to(found.start, position)
        return [
            lsp.CompletionItem(
                item.label,
                kind=_ITEM_KINDS[item.kind],
                detail=item.detail or None,
                sort_text=f"{rank:05}",
                text_edit=lsp.TextEdit(typed, item.label),
            )
            for rank, item in enumerate(found.items)
        ]

    def hover(self, position: lsp.Position, known: Known) -> lsp.Hover | None:
        word = self._document.word_at(*self._positions.row_and_column(position))
        if not (word and (found := self._document.hover(word, known.signatures, known.described))):
            return None
        # A plugin writes its own descriptions, which must not become links or images.
        notes = (_MARKUP.sub(r"\\\g<0>", note) for note in found.notes)
        text = "\n\n".join([f"```flux\n{' '.join(found.code.splitlines())}\n```", *notes])
        content = lsp.MarkupContent(lsp.MarkupKind.Markdown, text)
        return lsp.Hover(content, self._positions.range(word.at))

    def definition(self, position: lsp.Position, known: Known) -> lsp.Location | None:
        if (word := self._document.word_at(*self._positions.row_and_column(position))) is None:
            return None
        if at := self._document.definition(word):
            return lsp.Location(self._uri, self._positions.range(at))
        file = known.files.get((word.names[0], word.text)) if word.names else None
        top = lsp.Position(0, 0)
        return lsp.Location(file.as_uri(), lsp.Range(top, top)) if file else None

    def symbols(self) -> list[lsp.DocumentSymbol]:
        return [
            lsp.DocumentSymbol(
                each.name,
                _SYMBOL_KINDS.get(each.kind, lsp.SymbolKind.Object),
                self._positions.rows(each.at.line, each.last_row),
                self._positions.range(each.at),
                detail=each.kind,
            )
            for each in self._document.declarations()
        ]

    def tokens(self) -> lsp.SemanticTokens:
        data: list[int] = []
        last = lsp.Position(0, 0)
        for word in self._document.words:
            at = self._positions.range(word.at)
            down = at.start.line - last.line
            data += (
                down,
                at.start.character - (0 if down else last.character),
                at.end.character - at.start.character,
                LEGEND.token_types.index(_TOKEN_TYPES[word.role]),
                int(word.role in ("declaration", "bind")),
            )
            last = at.start
        return lsp.SemanticTokens(data)

    def formatting(self) -> list[lsp.TextEdit]:
        """Nothing for a text with a syntax error, which its diagnostics already show."""
        try:
            text = format_source(self._source, self._file, signatures(WITH_SHELL))
        except InvalidProgram:
            return []
        if "\r\n" in self._source:  # How lines end is the editor's setting.
            text = text.replace("\n", "\r\n")
        return [] if text == self._source else [lsp.TextEdit(self._positions.rows(), text)]
