"""The requests and notifications that the server answers."""

from __future__ import annotations

import asyncio
import os
import uuid
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.workspace import TextDocument

from rewriter import api
from rewriter.config import Config
from rewriter.errors import RewriterError
from rewriter.files import source
from rewriter.files.project import Project
from rewriter.lsp import convert
from rewriter.lsp.repair import RepairOutcome, repair
from rewriter.reports.manual import pages
from rewriter.results import Finding, Place

REPAIR = "rewriter.repair"
PAUSE, LONG_PAUSE = 0.005, 0.5  # seconds; keystrokes that queued up during a check are then taken as one


class Server(LanguageServer):
    def __init__(self, version: str) -> None:
        super().__init__("rewriter", version)
        self.findings: dict[str, list[types.Diagnostic]] = {}
        self._projects: dict[str, tuple[Project, Config]] = {}
        self._checking: asyncio.Task[None] | None = None
        self._need_callers: set[str] = set()
        self._complaints: set[str] = set()

    @property
    def documents(self) -> list[TextDocument]:
        opened = self.workspace.text_documents.values()
        return [each for each in opened if each.uri.startswith("file:") and each.path.lower().endswith(".py")]

    def refresh(self, first: str, *, files_changed: bool) -> None:
        """An edit in one file can make or end a fault in another, so all the open ones are checked."""
        if files_changed:
            self._projects.clear()
        if self._checking:
            self._checking.cancel()
        self._checking = asyncio.ensure_future(self._check_all(first))

    async def _check_all(self, first: str) -> None:
        """What starts in the edited file is quick. The walks from its callers wait until the typing pauses."""
        documents = sorted(self.documents, key=lambda document: document.uri != first)
        quick = None
        await asyncio.sleep(PAUSE)
        if documents and documents[0].uri == first:
            quick = self._check(documents[0], from_callers=False)
            if first not in self._need_callers:  # or its findings would flicker
                self.publish(first, quick, documents[0].version)
                await asyncio.sleep(LONG_PAUSE)
        for document in documents:
            found = self._check(document, from_callers=True)
            self.publish(document.uri, found, document.version)
            if document.uri == first:
                self._need_callers.discard(first) if found == quick else self._need_callers.add(first)
            await asyncio.sleep(PAUSE)

    def _check(self, document: TextDocument, *, from_callers: bool) -> list[types.Diagnostic]:
        try:
            return self._diagnostics(document, from_callers)
        except RewriterError as error:
            if str(error) not in self._complaints:
                self._complaints.add(str(error))
                self.tell(types.MessageType.Error, str(error))
            return []

    def _diagnostics(self, document: TextDocument, from_callers: bool) -> list[types.Diagnostic]:
        if document.uri not in self._projects:
            self._projects[document.uri] = api.open_unsaved(Path(document.path), {}, {"jobs": 1})
        project, configured = self._projects[document.uri]
        unsaved = {Path(each.path): source.as_saved(each.source) for each in self.documents}
        found = []
        for finding in api.check_project(project.with_unsaved(unsaved), configured, from_callers=from_callers).findings:
            places: list[Finding | Place] = [finding, *finding.related]
            here = [place for place in places if os.path.realpath(place.path) == os.path.realpath(document.path)]
            found += [convert.diagnostic(self.workspace, finding, place) for place in here[:1]]
        return found

    def publish(self, uri: str, found: list[types.Diagnostic], version: int | None = None) -> None:
        self.findings[uri] = found
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, version))

    def at(self, uri: str, start: types.Position, end: types.Position) -> list[types.Diagnostic]:
        found = self.findings.get(uri, [])
        return [each for each in found if each.range.start.line <= end.line and start.line <= each.range.end.line]

    def tell(self, kind: types.MessageType, message: str) -> None:
        self.window_show_message(types.ShowMessageParams(kind, f"rewriter: {message}"))

    async def repair_with_progress(self, uri: str) -> RepairOutcome | None:
        """None if the user cancelled it."""
        progress, token = self.work_done_progress, str(uuid.uuid4())
        window = self.client_capabilities.window
        is_shown = bool(window and window.work_done_progress)

        def report(message: str) -> None:
            if is_shown:
                progress.report(token, types.WorkDoneProgressReport(cancellable=True, message=message))

        buffers = {document.path: document.source for document in self.documents}
        if is_shown:
            await progress.create_async(token)
        work = asyncio.ensure_future(repair(self.workspace.get_text_document(uri).path, buffers, report))
        if is_shown:
            progress.begin(token, types.WorkDoneProgressBegin("Repair and verify", cancellable=True))
            progress.tokens[token].add_done_callback(lambda _: work.cancel())
        try:
            await asyncio.wait([work])
            return None if work.cancelled() else work.result()
        finally:
            work.cancel()
            if is_shown:
                progress.end(token, types.WorkDoneProgressEnd())

    def as_edit(self, outcome: RepairOutcome) -> types.WorkspaceEdit:
        changes = []
        for path, (old, new) in outcome["texts"].items():
            document = convert.open_document(self.workspace, path)
            name = types.OptionalVersionedTextDocumentIdentifier(document.uri, document.version)
            changes.append(types.TextDocumentEdit(name, list(convert.text_edits(document, old, new))))
        return types.WorkspaceEdit(document_changes=changes)


def build(version: str) -> Server:
    server = Server(version)

    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: types.DidOpenTextDocumentParams) -> None:
        server.refresh(params.text_document.uri, files_changed=True)

    @server.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: types.DidSaveTextDocumentParams) -> None:
        server.refresh(params.text_document.uri, files_changed=True)

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def changed(params: types.DidChangeTextDocumentParams) -> None:
        server.refresh(params.text_document.uri, files_changed=False)

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        server.publish(params.text_document.uri, [])
        server.refresh("", files_changed=False)

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    def hover(params: types.HoverParams) -> types.Hover | None:
        for found in server.at(params.text_document.uri, params.position, params.position):
            return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, pages()[str(found.code)]), found.range)
        return None

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
    def actions(params: types.CodeActionParams) -> list[types.Command | types.CodeAction]:
        uri, kind = params.text_document.uri, types.CodeActionKind.QuickFix
        found = server.at(uri, params.range.start, params.range.end)
        # A command, since editors resolve an action's edit unasked, and this one runs the user's code.
        command = types.Command(title="Repair and verify", command=REPAIR, arguments=[uri])
        offers: list[types.Command | types.CodeAction] = [command] if found else []
        for each in found:
            edit = convert.suppressing(server.workspace.get_text_document(uri), each.range.start.line, str(each.code))
            offers.append(types.CodeAction(f"Ignore {each.code} on this line", kind, [each], edit=edit))
        return offers

    @server.command(REPAIR)
    async def repair_and_apply(uri: str) -> types.WorkspaceEdit | None:
        before = {document.uri: document.source for document in server.documents}
        outcome = await server.repair_with_progress(uri)
        if outcome is None:
            return None
        server.window_log_message(types.LogMessageParams(types.MessageType.Info, outcome["report"]))
        now = {name: server.workspace.get_text_document(name).source for name in before}
        if not outcome["texts"] or now != before:
            stale = "Not applied: a file was edited while the repair was being verified."
            server.tell(types.MessageType.Warning, stale if outcome["texts"] else outcome["summary"])
            return None
        edit = server.as_edit(outcome)
        await server.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit, "Repair and verify"))
        server.tell(types.MessageType.Info, outcome["summary"])
        return edit

    return server
