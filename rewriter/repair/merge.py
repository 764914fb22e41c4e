"""Carries an edit from one text over to another."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rewriter.files import lines

Read = Callable[[str], str]


def carried_over(base: Read, edited: Mapping[str, str], onto: Read) -> dict[str, str] | None:
    """The texts of `onto` with the edit from `base` to `edited`, or None where the two changed the same lines."""
    merged = {name: _merged(base(name), text, onto(name)) for name, text in edited.items()}
    return None if None in merged.values() else {name: text for name, text in merged.items() if text is not None}


def _merged(base: str, ours: str, theirs: str) -> str | None:
    old = lines.split(base)
    hunks = [
        (change.old.start, change.old.stop, new[change.new.start : change.new.stop])
        for new in (lines.split(ours), lines.split(theirs))
        for change in lines.changes(old, new)
    ]
    merged, position = [], 0
    for start, stop, replacement in sorted(hunks, key=lambda hunk: hunk[:2]):
        if start < position:
            return None
        merged += old[position:start] + replacement
        position = stop
    return "".join(merged + old[position:])
