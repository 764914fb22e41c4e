"""An editor, as far as `rewriter server` can tell: pygls's client, with documents that take edits."""

from __future__ import annotations

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient
from pygls.workspace import TextDocument


class Editor(LanguageClient):
    def __init__(self) -> None:
        super().__init__("editor", "1")
        self.documents: dict[str, TextDocument] = {}
        self.published: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()
        self.progress: asyncio.Queue[types.ProgressParams] = asyncio.Queue()
        self.messages: list[str] = []
        self.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.put_nowait(params))
        self.feature(types.PROGRESS)(lambda params: self.progress.put_nowait(params))
        self.feature(types.WINDOW_SHOW_MESSAGE)(lambda params: self.messages.append(params.message))
        self.feature(types.WINDOW_LOG_MESSAGE)(lambda params: None)
        self.feature(types.WINDOW_WORK_DONE_PROGRESS_CREATE)(lambda params: None)
        self.feature(types.WORKSPACE_APPLY_EDIT)(lambda params: self.apply(params.edit))

    def open(self, path: Path) -> str:
        uri, text = path.as_uri(), path.read_bytes().decode()
        self.documents[uri] = TextDocument(uri, text, 0)
        self.text_document_did_open(types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "python", 0, text)))
        return uri

    def type(self, uri: str, text: str) -> None:
        self._change(uri, types.TextDocumentContentChangeWholeDocument(text))

    def apply(self, edit: types.WorkspaceEdit) -> types.ApplyWorkspaceEditResult:
        changes = edit.changes or {change.text_document.uri: change.edits for change in edit.document_changes}
        for uri, edits in changes.items():
            for each in reversed(edits):
                self._change(uri, types.TextDocumentContentChangePartial(each.range, each.new_text))
        return types.ApplyWorkspaceEditResult(applied=True)

    def _change(self, uri: str, change: types.TextDocumentContentChangeEvent) -> None:
        document = self.documents[uri]
        document.apply_change(change)
        document.version += 1
        name = types.VersionedTextDocumentIdentifier(document.version, uri)
        self.text_document_did_change(types.DidChangeTextDocumentParams(name, [change]))

    async def findings(self, uri: str) -> list[types.Diagnostic]:
        """Those for the document as it is now."""
        while True:
            params = await asyncio.wait_for(self.published.get(), 120)
            if (params.uri, params.version) == (uri, self.documents[uri].version):
                return list(params.diagnostics)


@contextlib.asynccontextmanager
async def editing(root: Path) -> AsyncIterator[Editor]:
    editor = Editor()
    await editor.start_io(sys.executable, "-m", "rewriter", "server")
    capabilities = types.ClientCapabilities(window=types.WindowClientCapabilities(work_done_progress=True))
    await editor.initialize_async(types.InitializeParams(capabilities, root_uri=root.as_uri()))
    editor.initialized(types.InitializedParams())
    try:
        yield editor
    finally:
        await editor.shutdown_async(None)
        editor.exit(None)
        await editor.stop()
