"""The tree of Python files that a command works on."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rewriter.errors import RewriterError
from rewriter.files.ignore import compile_patterns
from rewriter.files.roots import Home, enclosing, home_of
from rewriter.files.source import Source, decode, read
from rewriter.files.walk import Walk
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
    leftovers: tuple[Path, ...] = ()
    unsaved: Mapping[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    """What an editor holds in place of some files."""
    _sources: dict[str, Source] = field(default_factory=dict, compare=False, repr=False)

    def source(self, name: str) -> Source:
        """The file as first read. Raises `RewriterError`, naming the cause, if it cannot be used."""
        if name not in self._sources:
            self._sources[name] = self.read(name)
        return self._sources[name]

    def read(self, name: str) -> Source:
        """The same, without keeping it."""
        return decode(name, self.unsaved[name]) if name in self.unsaved else read(self.root / name)

    def with_unsaved(self, contents: Mapping[Path, bytes]) -> Project:
        real = {path.parent.resolve() / path.name: raw for path, raw in contents.items()}
        ours = {p.relative_to(self.root).as_posix(): raw for p, raw in real.items() if p.is_relative_to(self.root)}
        files = set(self.files)
        return replace(self, unsaved={name: raw for name, raw in ours.items() if name in files}, _sources={})

    def text_or_nothing(self, name: str) -> str:
        try:
            return self.source(name).text
        except RewriterError:  # the scan reports it
            return ""

    def bytes_read(self, name: str) -> bytes | None:
        return self._sources[name].raw if name in self._sources else None

    def display(self, name: str) -> str:
        return display(self.root / name)

    def name_of(self, displayed: str) -> str:
        """The inverse of `display`."""
        return Path(os.path.relpath(displayed, self.root)).as_posix()


def display(path: str | Path) -> str:
    """A path as results give it: relative to the working directory, with `/`."""
    try:
        return Path(os.path.relpath(path)).as_posix()
    except ValueError:  # another drive, on Windows
        return Path(path).as_posix()


def open_project(paths: Sequence[Path], settings: Settings) -> Project:
    """List the files, without reading any. Raises `RewriterError` if none of the paths exists."""
    present = _present(paths)
    homes = list(dict.fromkeys(map(home_of, present)))
    cwd = Path.cwd()
    start = settings.run_from or cwd
    if settings.run and all(path.is_relative_to(start) for path in present) and not start.is_relative_to(_top(homes)):
        homes.append(Home(start, "packages"))  # the command runs there
    root = _top(homes)
    anchors = dict.fromkeys([*enclosing(root), cwd]) if settings.exclude else {}
    walk = Walk(root, tuple(compile_patterns(anchor, settings.exclude) for anchor in anchors))
    for path in present:
        walk.add_target(path)
    for home in homes:
        walk.add_context(home)

    def name(path: str) -> str:
        return path.removeprefix(os.path.join(root, "")).replace(os.sep, "/")

    problems = {str(path): "no such file or folder" for path in paths if not os.path.lexists(path)} | walk.problems
    return Project(
        root,
        tuple(sorted(map(name, walk.targets | walk.context))),
        frozenset(map(name, walk.targets)),
        tuple(Skipped(display(path), reason) for path, reason in sorted(problems.items())),
        tuple(walk.leftovers),
    )


def root_of(paths: Sequence[Path]) -> Path:
    """The folder whose settings apply to these paths."""
    return _top([home_of(path) for path in _present(paths)])


def _present(paths: Sequence[Path]) -> list[Path]:
    # A named folder may be a link. A named file's own link stays, so that the walk can see where it leads.
    present = [
        path.resolve() if os.path.isdir(path) else path.parent.resolve() / path.name
        for path in paths
        if os.path.lexists(path)
    ]
    if not present:
        raise RewriterError(f"{', '.join(map(str, paths))}: no such file or folder" if paths else "no path was given")
    return present


def _top(homes: Sequence[Home]) -> Path:
    return Path(os.path.commonpath([home.root for home in homes]))
