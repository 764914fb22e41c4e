"""Finds the files whose walks may run into the targets, without parsing the rest of a large tree."""

from __future__ import annotations

import os
import posixpath
import re
from contextlib import suppress

from rewriter.files.project import Project
from rewriter.index.imports import imported_words, module_name

HOPS = 3

# For each target, so that checking one file of a large tree stays quick.
MOST_FILES_SEARCHED = 200
MOST_BYTES_WALKED = 80_000

_DEFINED = re.compile(rb"\n(?:class|def) (\w+)")
_SIGNS_OF_TRAINING = (b"backward(", b".optim", b"def forward(", b"Agent(", b"Trainer(", b".train(", b".learn(")


def callers(project: Project) -> list[str]:
    """Files that import a target, or import one that does; nearest first."""
    others = [name for name in project.files if name not in project.targets]
    latest = sorted(project.targets)
    folders = {posixpath.dirname(name) for name in latest}
    above = {folder[:end] for folder in folders for end in range(len(folder) + 1)}
    others.sort(key=lambda name: (posixpath.dirname(name) not in above, name.count("/")))
    del others[MOST_FILES_SEARCHED * len(latest) :]
    contents = {name: content(project, name) for name in others}
    candidates = {name: imported_words(raw.decode(errors="replace")) for name, raw in contents.items()}
    defined = {word for name in latest for word in _DEFINED.findall(content(project, name))}
    allowance = MOST_BYTES_WALKED * len(latest)
    found: list[str] = []
    for _ in range(HOPS):
        stems = {module_name(name) or project.root.name for name in latest}
        importers = [name for name, words in candidates.items() if not stems.isdisjoint(words)]
        users = [name for name in importers if any(word in contents[name] for word in defined)]
        latest = [name for name in importers if name in users or name.endswith("__init__.py")]
        for name in latest:
            del candidates[name]
            if not name.endswith("__init__.py") and len(contents[name]) <= MOST_BYTES_WALKED:
                defined.update(_DEFINED.findall(contents[name]))
        for name in users:
            if len(contents[name]) <= allowance and any(sign in contents[name] for sign in _SIGNS_OF_TRAINING):
                found.append(name)
                allowance -= len(contents[name])
    return found


def content(project: Project, name: str) -> bytes:
    if name in project.unsaved:
        return b"\n" + project.unsaved[name][:MOST_BYTES_WALKED]
    with suppress(OSError), open(os.path.join(project.root, name), "rb") as file:
        return b"\n" + file.read(MOST_BYTES_WALKED)
    return b""
