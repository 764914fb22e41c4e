"""Groups things by the files that they have in common."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def sharing_files(items: Iterable[tuple[frozenset[str], Item]]) -> list[tuple[frozenset[str], list[Item]]]:
    """Items that share a file, directly or through others, with all their files."""
    groups: list[tuple[frozenset[str], list[Item]]] = []
    for files, item in items:
        joined = [group for group in groups if group[0] & files]
        groups = [group for group in groups if not group[0] & files]
        members = [member for _, earlier in joined for member in earlier]
        groups.append((files.union(*(names for names, _ in joined)), [*members, item]))
    return groups
