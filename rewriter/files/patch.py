"""Unified diffs that `git apply` takes, byte for byte."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from unidiff.constants import LINE_TYPE_NO_NEWLINE, LINE_VALUE_NO_NEWLINE
from unidiff.patch import Hunk, Line, PatchedFile

from rewriter.files.lines import Change, changes

CONTEXT = 3


def unified(path: str, old: bytes, new: bytes) -> bytes:
    """Empty if nothing changed."""
    # Latin-1 carries any byte through unchanged, and git ends lines at `\n` only.
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", side.decode("latin-1")) for side in (old, new))
    patched = PatchedFile(source=_header(f"a/{path}"), target=_header(f"b/{path}"))
    patched.extend(_hunk(group, before, after) for group in _groups(changes(before, after)))
    return str(patched).encode("latin-1")


def as_text(patch: bytes) -> str:
    """The form that results carry. Bytes that are not UTF-8 survive as lone surrogates."""
    return patch.decode("utf-8", "surrogateescape")


def as_bytes(patch: str) -> bytes:
    return patch.encode("utf-8", "surrogateescape")


def _header(path: str) -> str:
    name = os.fsencode(path).decode("latin-1")
    quoted = re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\{ord(match[0]):03o}", name)
    if quoted != name:
        return f'"{quoted}"'
    return f"{name}\t" if " " in name else name


def _groups(found: Sequence[Change]) -> Iterator[list[Change]]:
    group: list[Change] = []
    for change in found:
        if group and change.old.start - group[-1].old.stop > 2 * CONTEXT:
            yield group
            group = []
        group.append(change)
    if group:
        yield group


def _hunk(group: Sequence[Change], before: Sequence[str], after: Sequence[str]) -> Hunk:
    lead = min(CONTEXT, group[0].old.start)
    tail = min(CONTEXT, len(before) - group[-1].old.stop)
    old = range(group[0].old.start - lead, group[-1].old.stop + tail)
    new = range(group[0].new.start - lead, group[-1].new.stop + tail)
    hunk = Hunk(old.start + bool(old), len(old), new.start + bool(new), len(new))

    def add(kind: str, values: Sequence[str]) -> None:
        for value in values:
            hunk.append(Line(value.removesuffix("\n") + "\n", kind))
            if not value.endswith("\n"):
                hunk.append(Line(LINE_VALUE_NO_NEWLINE + "\n", LINE_TYPE_NO_NEWLINE))

    at = old.start
    for change in group:
        add(" ", before[at : change.old.start])
        add("-", before[change.old.start : change.old.stop])
        add("+", after[change.new.start : change.new.stop])
        at = change.old.stop
    add(" ", before[at : old.stop])
    return hunk
