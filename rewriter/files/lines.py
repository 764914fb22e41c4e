"""Aligning two versions of a file, line by line."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class Change(NamedTuple):
    """The lines at `old` become those at `new`. Either may be empty."""

    old: range
    new: range


class LineOrigin(NamedTuple):
    """Where a line of the new version comes from."""

    kept: int | None
    """The old line that it is, if unchanged."""
    neighbour: int
    """The old line that it replaces or follows."""


def split(text: str) -> list[str]:
    """Lines with their ends, as Python counts them: `str.splitlines` also breaks at form feeds."""
    return _LINE.findall(text)


def changes(old: Sequence[str], new: Sequence[str]) -> list[Change]:
    from rapidfuzz.distance import Indel  # not on the path of `check`

    # rapidfuzz compares the hashes of items; numbering them rules out a collision.
    numbers: dict[str, int] = {}
    left, right = ([numbers.setdefault(line, len(numbers)) for line in side] for side in (old, new))
    found = []
    old_at = new_at = 0
    for block in Indel.editops(left, right).as_matching_blocks():
        if block.a > old_at or block.b > new_at:
            found.append(Change(range(old_at, block.a), range(new_at, block.b)))
        old_at, new_at = block.a + block.size, block.b + block.size
    return found


def origins(old: Sequence[str], new: Sequence[str]) -> list[LineOrigin]:
    """One origin for each line of `new`."""
    found: list[LineOrigin] = []
    at = 0
    for change in changes(old, new):
        found += (LineOrigin(index, index) for index in range(at, change.old.start))
        last = max(change.old.stop - 1, 0)
        found += (LineOrigin(None, min(change.old.start + offset, last)) for offset in range(len(change.new)))
        at = change.old.stop
    return found + [LineOrigin(index, index) for index in range(at, len(old))]


def splice(stored: Sequence[str], shown: Sequence[str], edited: Sequence[str]) -> list[str]:
    """`stored` with the edit that turns `shown` into `edited`.

    `stored` has its line ends, and the other two have none. Unchanged lines keep their stored form, new
    ones end as their neighbour does, and a missing final line end stays missing.
    """
    ends = [line[len(line.rstrip("\r\n")) :] for line in stored] or ["\n"]
    unterminated = not ends[-1]
    if unterminated:
        ends[-1] = ends[-2] if len(ends) > 1 else "\n"
    spliced = [
        (line if origin.kept is None else stored[origin.kept].rstrip("\r\n")) + ends[origin.neighbour]
        for line, origin in zip(edited, origins(shown, edited), strict=True)
    ]
    if unterminated and spliced:
        spliced[-1] = spliced[-1].rstrip("\r\n")
    return spliced


def bare(text: str) -> list[str]:
    """Lines without their ends."""
    return [line.rstrip("\r\n") for line in split(text)]
