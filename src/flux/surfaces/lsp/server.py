"""The protocol's methods. An answer is always about the text that the client last sent."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer

from flux import __version__
from flux.built_in import BUILT_IN
from flux.envelope.operation import Operation
from flux.exceptions import FluxError
from flux.host.entrypoints import saved_flows, signatures
from flux.ops.register import PROJECT_FOLDER
from flux.surfaces.lsp.answers import LEGEND, Answers, Known

Operations: TypeAlias = Callable[[Path], Mapping[str, Operation]]
"""Those of a workspace. It may block, and may run an event loop of its own."""

_LULL = 0.005  # Seconds: enough for the changes that queued up during a check to be read.


class Server(LanguageServer):
    def __init__(self, operations: Operations, home: Path) -> None:
        super().__init__("flux", __version__, lsp.TextDocumentSyncKind.Full)
        self._operations, self._home = operations, home
        self._open: dict[str, tuple[Answers, int]] = {}
        self._due: dict[str, asyncio.TimerHandle] = {}
        self._surveying = asyncio.Lock()
        self._problem = ""
        self.known = _known(BUILT_IN, {})

    def about(self, document: lsp.TextDocumentIdentifier) -> Answers:
        return self._open[document.uri][0] if document.uri in self._open else self._read("", "")

    def take(self, uri: str, source: str, version: int) -> None:
        self._open[uri] = self._read(uri, source), version
        self._check_soon(uri)

    def drop(self, uri: str) -> None:
        self._open.pop(uri, None)
        self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, []))

    async def survey(self) -> None:
        """Reads the workspace's operations anew. If that fails, those that are known stay."""
        async with self._surveying:
            try:
                self.known, self._problem = await asyncio.to_thread(self._surveyed), ""
            except FluxError as error:
                if str(error) != self._problem:
                    self._problem = str(error)
                    warning = lsp.ShowMessageParams(lsp.MessageType.Warning, self._problem)
                    self.window_show_message(warning)
        for uri in self._open:
            self._check_soon(uri)

    def _surveyed(self) -> Known:
        root = Path(self.workspace.root_path or "").resolve()
        files = {("flow", name): file for name, file in saved_flows(self._home, root).items()}
        for folder in (self._home / "ops", root / PROJECT_FOLDER):
            files |= {("op", file.stem): file for file in folder.glob("*.flux")}
        return _known(self._operations(root), files)

    def _read(self, uri: str, source: str) -> Answers:
        return Answers(uri, source, self.workspace.position_encoding or "utf-16")

    def _check_soon(self, uri: str) -> None:
        if uri in self._due:
            self._due[uri].cancel()
        self._due[uri] = asyncio.get_running_loop().call_later(_LULL, self._check, uri)

    def _check(self, uri: str) -> None:
        del self._due[uri]
        if uri in self._open:
            answers, version = self._open[uri]
            found = lsp.PublishDiagnosticsParams(uri, answers.diagnostics(self.known), version)
            self.text_document_publish_diagnostics(found)


def _known(operations: Mapping[str, Operation], files: Mapping[tuple[str, str], Path]) -> Known:
    described = {name: operation.description for name, operation in operations.items()}
    return Known(signatures(operations), described, files)


def serve(operations: Operations, home: Path) -> None:
    """Until the client says to exit, or closes standard input."""
    server = Server(operations, home)

    @server.feature(lsp.INITIALIZE)
    @server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)
    async def survey(params: lsp.InitializeParams | lsp.DidSaveTextDocumentParams) -> None:
        await server.survey()

    @server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: lsp.DidOpenTextDocumentParams) -> None:
        document = params.text_document
        server.take(document.uri, document.text, document.version)

    @server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
    def changed(params: lsp.DidChangeTextDocumentParams) -> None:
        for change in params.content_changes[-1:]:
            server.take(params.text_document.uri, change.text, params.text_document.version)

    @server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: lsp.DidCloseTextDocumentParams) -> None:
        server.drop(params.text_document.uri)

    @server.feature(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(["(", "$"]))
    def completion(params: lsp.CompletionParams) -> list[lsp.CompletionItem]:
        return server.about(params.text_document).completion(params.position, server.known)

    @server.feature(lsp.TEXT_DOCUMENT_HOVER)
    def hover(params: lsp.HoverParams) -> lsp.Hover | None:
        return server.about(params.text_document).hover(params.position, server.known)

    @server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
    def definition(params: lsp.DefinitionParams) -> lsp.Location | None:
        return server.about(params.text_document).definition(params.position, server.known)

    @server.feature(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
    def symbols(params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol]:
        return server.about(params.text_document).symbols()

    @server.feature(lsp.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, LEGEND)
    def tokens(params: lsp.SemanticTokensParams) -> lsp.SemanticTokens:
        return server.about(params.text_document).tokens()

    @server.feature(lsp.TEXT_DOCUMENT_FORMATTING)
    def formatting(params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit]:
        return server.about(params.text_document).formatting()

    server.start_io()
