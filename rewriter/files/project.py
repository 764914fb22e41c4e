"""The tree of Python files that a command works on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rewriter.files.source import Source, decode
from rewriter.results import Skipped
from rewriter.settings import Settings


@dataclass(frozen=True)
class Project:
    """Files are named by their path below `root`, with `/`."""

    root: Path
    files: tuple[str, ...]
    """Every Python file and notebook of the tree; read to understand the targets."""
    targets: frozenset[str]
    """The files that the user asked about: the only ones reported on or edited."""
    skipped: tuple[Skipped, ...] = ()
    _sources: dict[str, Source] = field(default_factory=dict, compare=False, repr=False)

    def source(self, name: str) -> Source:
        """The file as first read. Raises `RewriterError`, naming the cause, if it cannot be used."""
        if name not in self._sources:
            self._sources[name] = decode(name, (self.root / name).read_bytes())
        return self._sources[name]

    def display(self, name: str) -> str:
        return Path(os.path.relpath(self.root / name)).as_posix()


def open_project(paths: Sequence[Path], settings: Settings) -> Project:
    root = paths[0].resolve() if paths[0].is_dir() else paths[0].resolve().parent
    files = tuple(sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")))
    return Project(root, files, frozenset(files))
