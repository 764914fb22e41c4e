"""Groups things by the files or lines that they have in common."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")


def overlapping(items: Iterable[tuple[frozenset[Key], Item]]) -> list[tuple[frozenset[Key], list[Item]]]:
    """Items that share a key, directly or through others, with all their keys."""
    groups: list[tuple[frozenset[Key], list[Item]]] = []
    for keys, item in items:
        joined = [group for group in groups if group[0] & keys]
        groups = [group for group in groups if not group[0] & keys]
        members = [member for _, earlier in joined for member in earlier]
        groups.append((keys.union(*(theirs for theirs, _ in joined)), [*members, item]))
    return groups
