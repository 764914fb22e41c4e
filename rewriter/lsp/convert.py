"""Findings and edits in the protocol's terms."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from lsprotocol import types
from pygls.workspace import TextDocument, Workspace

from rewriter.files import lines, suppression
from rewriter.reports import wording
from rewriter.results import Finding, Place


def uri_of(path: str) -> str:
    return Path(os.path.abspath(path)).as_uri()


def open_document(workspace: Workspace, path: str) -> TextDocument:
    """The editor's own, which it may know under another spelling or through a link; or else the file."""
    same = (each for each in workspace.text_documents.values() if os.path.realpath(each.path) == os.path.realpath(path))
    return next(same, None) or workspace.get_text_document(uri_of(path))


def diagnostic(workspace: Workspace, finding: Finding, anchor: Finding | Place) -> types.Diagnostic:
    related = [
        types.DiagnosticRelatedInformation(_location(workspace, place), wording.ROLES[place.role])
        for place in finding.related
        if place.cell is None
    ]
    return types.Diagnostic(
        range=_location(workspace, anchor).range,
        message=wording.sentence(finding.message),
        severity=types.DiagnosticSeverity.Warning,
        code=finding.rule,
        source="rewriter",
        related_information=related,
    )


def _location(workspace: Workspace, place: Finding | Place) -> types.Location:
    document = open_document(workspace, place.path)
    start = _position(document, place.line - 1, (place.column or 1) - 1)
    end = _position(document, (place.end_line or place.line) - 1, (place.end_column or 1) - 1)
    return types.Location(document.uri, types.Range(start, end))


def _position(document: TextDocument, line: int, characters: int) -> types.Position:
    """Editors count a line's length in UTF-16 or UTF-8."""
    try:
        before = "".join(lines.split(document.source)[line : line + 1])[:characters]
    except (OSError, UnicodeError):  # a file that is not open, in another encoding
        return types.Position(line, characters)
    return types.Position(line, document.position_codec.client_num_units(before))


def text_edits(document: TextDocument, old: str, new: str) -> Iterator[types.TextEdit]:
    """Whole lines, and only those that differ, so that the cursor and marks stay where they are."""
    before, after = lines.split(old), lines.split(new)

    def start_of(number: int) -> types.Position:
        if number == len(before) and before and not before[-1].endswith(("\n", "\r")):
            return types.Position(number - 1, document.position_codec.client_num_units(before[-1]))
        return types.Position(number, 0)

    for change in lines.changes(before, after):
        replaced = types.Range(start_of(change.old.start), start_of(change.old.stop))
        yield types.TextEdit(replaced, "".join(after[change.new.start : change.new.stop]))


def suppressing(document: TextDocument, line: int, rule: str) -> types.WorkspaceEdit:
    edits = text_edits(document, document.source, suppression.added(document.source, line + 1, rule))
    return types.WorkspaceEdit(changes={document.uri: list(edits)})
