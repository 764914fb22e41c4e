"""Finding Python files and notebooks below a folder."""

from __future__ import annotations

import errno
import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from rewriter.files.ignore import Patterns, git_patterns, is_ignored
from rewriter.files.roots import Home, enclosing

SUFFIXES = (".py", ".ipynb")
MAX_CONTEXT_ENTRIES = 20_000
"""Directory entries looked at around the paths that were asked about, nearest to the root first."""

_SPECIAL = "not a regular file"
_NEVER_ENTERED = frozenset(
    {".git", ".hg", ".svn", ".tox", ".nox", ".venv", ".eggs", ".ipynb_checkpoints", ".mypy_cache", ".ruff_cache"}
    | {".pytest_cache", ".rewriter_cache", "__pycache__", "__MACOSX", "node_modules", "site-packages"}
)


def is_code(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_environment(folder: str | Path) -> bool:
    return any(os.path.exists(os.path.join(folder, marker)) for marker in ("pyvenv.cfg", "conda-meta"))


SHELL_SCRIPTS = (".sh", ".slurm", ".sbatch")
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", *SHELL_SCRIPTS)


def settings_files(root: Path) -> Iterator[Path]:
    for folder, folders, files in islice(os.walk(root), 300):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "site-packages")
        paths = (Path(folder, name) for name in sorted(files))
        yield from (p for p in paths if p.suffix in _SETTINGS and p.is_file())


@dataclass
class Walk:
    """Collects absolute paths. Symbolic links are never followed: what they lead to in the tree is found by itself."""

    root: Path
    excluded: tuple[Patterns, ...]
    targets: set[str] = field(default_factory=set)
    context: set[str] = field(default_factory=set)
    problems: dict[str, str] = field(default_factory=dict)
    leftovers: list[Path] = field(default_factory=list)
    """Files that a `fix` has staged."""
    _ignored_packages: list[Path] = field(default_factory=list)
    _entered: set[str] = field(default_factory=set)

    def add_target(self, path: Path) -> None:
        """A path that the user names counts even if git ignores it, but not if the settings exclude it."""
        if path.is_symlink():
            if problem := self._link_problem(str(path)):
                self.problems[str(path)] = problem
                return
            path = path.resolve()
        if path.is_dir():
            if not self._is_excluded(os.path.join(path, "")):
                self._descend(path, None)
        elif not path.is_file():
            self.problems[str(path)] = _SPECIAL
        elif not self._is_excluded(str(path)):
            self.targets.add(str(path))

    def add_context(self, home: Home) -> None:
        if home.package:
            self._descend(home.package, Home(home.package))
        if home.related != "nothing":
            self._descend(home.root, home)
        # A `models/` or `datasets/` meant for weights and data often hides a package that the rest imports.
        while self._ignored_packages:
            package = self._ignored_packages.pop()
            self._descend(package, Home(package))

    def _descend(self, top: Path, home: Home | None) -> None:
        """With a `home`, files are context: problems go unreported, and the effort is bounded."""
        if str(top) in self._entered:
            return
        inherited = [layer for folder in reversed(list(enclosing(top))[1:]) for layer in git_patterns(folder)]
        kept = tuple(layer for layer in inherited if not layer.verdict(os.path.join(top, "")))
        pending = deque([(str(top), kept)])
        seen = 0
        while pending and (home is None or seen < MAX_CONTEXT_ENTRIES):
            folder, layers = pending.popleft()
            entries = self._entries(folder, home)
            seen += len(entries)
            if ".gitignore" in entries or ".git" in entries:
                layers += git_patterns(Path(folder))
            for name, entry in sorted(entries.items()):
                is_folder = entry.is_dir(follow_symlinks=False)
                if name.startswith(".rewriter-") and name.endswith(".tmp"):
                    self.leftovers.append(Path(entry.path))
                if name in _NEVER_ENTERED or not (is_folder or is_code(name) or entry.is_symlink()):
                    continue
                path = entry.path + os.sep if is_folder else entry.path
                if self._is_excluded(path):
                    continue
                if is_ignored(path, layers):
                    if is_folder and os.path.exists(path + "__init__.py"):
                        self._ignored_packages.append(Path(path))
                elif is_folder:
                    if self._may_enter(entry.path, home if folder == str(top) else None):
                        pending.append((entry.path, layers))
                elif not entry.is_symlink() and not entry.is_file():
                    self.problems |= {path: _SPECIAL} if home is None else {}
                elif not entry.is_symlink():
                    (self.targets if home is None else self.context).add(path)
                elif home is None and (problem := self._link_problem(path)):
                    self.problems[path] = problem

    def _entries(self, folder: str, home: Home | None) -> dict[str, os.DirEntry[str]]:
        self._entered.add(folder)
        try:
            with os.scandir(folder) as entries:
                return {entry.name: entry for entry in islice(entries, MAX_CONTEXT_ENTRIES if home else None)}
        except OSError as error:
            if home is None:
                self.problems[folder] = f"cannot be read: {error.strerror}"
            return {}

    def _may_enter(self, folder: str, home: Home | None) -> bool:
        related = home.related if home else "everything"
        if related == "files" or (related == "packages" and not os.path.exists(os.path.join(folder, "__init__.py"))):
            return False
        return folder not in self._entered and not is_environment(folder)

    def _is_excluded(self, path: str) -> bool:
        return any(layer.verdict(path) for layer in self.excluded)

    def _link_problem(self, link: str) -> str | None:
        """Why a link is worth telling the user about. Links to data files and within the tree are not."""
        try:
            target = Path(os.path.realpath(link, strict=True))
        except OSError as error:
            if error.errno == errno.ELOOP:
                return "a symbolic link loop"
            return "a symbolic link to nothing" if is_code(link) else None
        if Path(link).is_relative_to(target):
            return "a symbolic link loop: it leads to a folder that holds it"
        if not target.is_relative_to(self.root) and (is_code(link) or target.is_dir()):
            return "a symbolic link out of the tree, which is not followed"
        return None
