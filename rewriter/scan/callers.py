"""Finds the files whose walks may run into the targets, without parsing the rest of a large tree."""

from __future__ import annotations

import os
import posixpath
import re
from contextlib import suppress

from rewriter.files.project import Project

HOPS = 3

# For each target, so that checking one file of a large tree stays quick.
MOST_FILES_SEARCHED = 200
MOST_BYTES_WALKED = 80_000

_SIGNS_OF_TRAINING = (b"backward(", b".optim", b"def forward(", b"Agent(", b"Trainer(", b".train(", b".learn(")


def callers(project: Project) -> list[str]:
    """Files that import a target, or import one that does; nearest first."""
    others = [name for name in project.files if name not in project.targets]
    latest = sorted(project.targets)
    folders = {posixpath.dirname(name) for name in latest}
    above = {folder[:end] for folder in folders for end in range(len(folder) + 1)}
    others.sort(key=lambda name: (posixpath.dirname(name) not in above, name.count("/")))
    del others[MOST_FILES_SEARCHED * len(latest) :]
    candidates = {name: _summary(_content(project, name)) for name in others}
    allowance = MOST_BYTES_WALKED * len(latest)
    found: list[str] = []
    for _ in range(HOPS):
        stems = {os.fsencode(_stem(project, name)) for name in latest}
        latest = [name for name, (_, words) in candidates.items() if not stems.isdisjoint(words)]
        for name in latest:
            size, _ = candidates.pop(name)
            if 0 < size <= allowance:
                found.append(name)
                allowance -= size
    return found


def _stem(project: Project, name: str) -> str:
    path = name.removesuffix(".py").removesuffix("__init__").rstrip("/")
    return posixpath.basename(path) or project.root.name


def _content(project: Project, name: str) -> bytes:
    with suppress(OSError), open(os.path.join(project.root, name), "rb") as file:
        return file.read(MOST_BYTES_WALKED + 1)
    return b""


def _summary(content: bytes) -> tuple[int, set[bytes]]:
    """The size of a file, or 0 if it is not worth a walk, and the words in its imports."""
    lines = [line for line in content.split(b"\n") if b"import " in line]
    relevant = len(content) <= MOST_BYTES_WALKED and any(word in content for word in _SIGNS_OF_TRAINING)
    return len(content) * relevant, set(re.findall(rb"[\w\x80-\xff]+", b" ".join(lines)))
