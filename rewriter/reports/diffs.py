"""A finding's patch as lines for a person to read."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Literal

from unidiff.patch import PatchSet

from rewriter.reports.wording import printable

Kind = Literal["file", "gap", "kept", "removed", "added"]

_KINDS: dict[str, Kind] = {" ": "kept", "-": "removed", "+": "added"}
_CELL_LINE = re.compile(r'\s*("(?:[^"\\]|\\.)*"),?\s*')


@dataclass(frozen=True)
class DiffLine:
    kind: Kind
    text: str = ""
    number: int | None = None
    """In the new file."""


def readable(patch: str) -> list[DiffLine]:
    shown = []
    for file in PatchSet(patch):
        shown.append(DiffLine("file", printable(file.path)))
        for index, hunk in enumerate(file):
            lines = [
                DiffLine(_KINDS[line.line_type], line.value, line.target_line_no)
                for line in hunk
                if line.line_type in _KINDS
            ]
            if file.path.endswith(".ipynb"):
                lines = _as_code(lines)
            shown += [DiffLine("gap")] * (index > 0)
            shown += (DiffLine(line.kind, printable(line.text.rstrip("\r\n")), line.number) for line in lines)
    return shown


def _as_code(lines: list[DiffLine]) -> list[DiffLine]:
    """A notebook's patch changes JSON strings; show the code in them, where each is one line of a cell."""
    matches = [(line.kind, _CELL_LINE.fullmatch(line.text)) for line in lines]
    if any(kind != "kept" and not match for kind, match in matches):
        return lines
    return [DiffLine(kind, json.loads(match[1])) for kind, match in matches if match]
