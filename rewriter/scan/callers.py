"""Finds the files whose walks may run into the targets, without parsing the rest of a large tree."""

from __future__ import annotations

import os
import posixpath
import re
from contextlib import suppress

from rewriter.files.project import Project

HOPS = 3
MOST_CALLERS_PER_TARGET = 8


def callers(project: Project) -> list[str]:
    """Files that import a target, or import one that does; nearest first."""
    others = [name for name in project.files if name not in project.targets]
    if not others:
        return []
    folders = {posixpath.dirname(name) for name in project.targets}
    nearby = {folder[:end] for folder in folders for end in range(len(folder) + 1)}
    others.sort(key=lambda name: (posixpath.dirname(name) not in nearby, name.count("/")))
    imports: dict[str, set[bytes]] = {}
    found: list[str] = []
    latest = sorted(project.targets)
    most = MOST_CALLERS_PER_TARGET * len(latest)
    for _ in range(HOPS):
        stems = {os.fsencode(_stem(project, name)) for name in latest}
        latest = []
        for name in others[: 40 * most]:
            if name not in imports:
                imports[name] = _imported_words(os.path.join(project.root, name))
            if name not in found and not stems.isdisjoint(imports[name]) and len(found) < most:
                found.append(name)
                latest.append(name)
    return found


def _stem(project: Project, name: str) -> str:
    path = name.removesuffix(".py").removesuffix("__init__").rstrip("/")
    return posixpath.basename(path) or project.root.name


def _imported_words(path: str) -> set[bytes]:
    with suppress(OSError), open(path, "rb") as file:
        lines = [line for line in file.read().split(b"\n") if b"import " in line]
        return set(re.findall(rb"[\w\x80-\xff]+", b" ".join(lines)))
    return set()
