"""Two ways to show a run the project with edits: a `EditLayer` where Linux can lay one over it, and else a `Mirror`."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections import deque
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from rewriter.errors import RewriterError
from rewriter.files.project import Project

LARGE_FOLDER = 500  # entries; a larger folder without code is linked whole
MIRRORED_DATA = 3000  # entries in all, likewise
ANCESTORS = 2  # so that `../data` and `../../data` still resolve
UNTOUCHED = 1_000_000_000  # the mtime that we give everything, so that any change by a run shows


class EditLayer:
    """Only the files that differ. The run finds the project where it really is."""

    def __init__(self, project: Project, folder: Path) -> None:
        self._project = project
        self.folder = folder
        self.root = project.root
        self._laid: dict[str, object] = {}
        folder.mkdir()

    def lay(self, edits: Mapping[str, str], *, notebooks_as_python: bool) -> None:
        wanted = _wanted(self._project, edits, notebooks_as_python)
        for name in self._laid.keys() - wanted.keys():
            (self.folder / name).unlink(missing_ok=True)
        for name, version in wanted.items():
            if self._laid.get(name) != version:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                _write(self._project, name, *version, self.folder)
        self._laid = dict(wanted)


class Mirror:
    """A scratch copy of the project: its code copied, its data linked."""

    def __init__(self, project: Project, folder: Path) -> None:
        self._project = project
        self._top = folder
        self._ancestors = project.root.parents[:ANCESTORS]
        above = self._ancestors[-1] if self._ancestors else project.root
        self.root = folder / project.root.relative_to(above)
        self._code = set(project.files)
        self._code_folders = {str(parent) for name in project.files for parent in PurePosixPath(name).parents}
        self._stamped: list[Path] = []
        self._laid: dict[str, tuple[str | None, bool]] = {}

    def lay(self, edits: Mapping[str, str], *, notebooks_as_python: bool) -> None:
        """Make the mirror the project with `edits`, with nothing left of an earlier run."""
        if not self._is_untouched():
            self._build()
        wanted = _wanted(self._project, edits, notebooks_as_python)
        for name in self._laid.keys() | wanted.keys():
            if self._laid.get(name) != wanted.get(name):
                _write(self._project, name, *wanted.get(name, (None, False)), self.root)
        self._laid = wanted

    def _is_untouched(self) -> bool:
        try:
            return bool(self._stamped) and all(path.lstat().st_mtime == UNTOUCHED for path in self._stamped)
        except OSError:
            return False

    def _build(self) -> None:
        shutil.rmtree(self._top, ignore_errors=True)
        self.root.mkdir(parents=True)
        self._stamped, self._laid = [self.root], {}
        for original, copy in zip(self._ancestors, self.root.parents, strict=False):
            folders_first = sorted(_entries(original), key=lambda entry: not os.path.isdir(entry))
            for entry in folders_first[:MIRRORED_DATA]:
                with contextlib.suppress(FileExistsError):
                    (copy / entry.name).symlink_to(entry.path)
            self._stamped.append(copy)
        self._mirror()
        for path in self._stamped:
            os.utime(path, (UNTOUCHED, UNTOUCHED))

    def _mirror(self) -> None:
        budget = MIRRORED_DATA
        queue = deque([("", _entries(self._project.root))])
        while queue:
            prefix, entries = queue.popleft()
            for entry in entries:
                name, copy = prefix + entry.name, self.root / prefix / entry.name
                if name in self._code:
                    _write(self._project, name, None, False, self.root)
                    self._stamped.append(copy)
                    continue
                if entry.name == "__pycache__":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    inside = _entries(Path(entry.path))
                    if name in self._code_folders or (len(inside) <= min(budget, LARGE_FOLDER) and _is_data(entry)):
                        budget -= 0 if name in self._code_folders else len(inside)
                        copy.mkdir()
                        self._stamped.append(copy)
                        queue.append((name + "/", inside))
                        continue
                copy.symlink_to(self._link_target(entry))

    def _link_target(self, entry: os.DirEntry[str]) -> Path:
        """A link within the project stays within the overlay, so that it leads to the edited code."""
        real = Path(os.path.realpath(entry.path))
        if entry.is_symlink() and real.is_relative_to(self._project.root):
            return self.root / real.relative_to(self._project.root)
        return Path(entry.path)


def _wanted(project: Project, edits: Mapping[str, str], as_python: bool) -> dict[str, tuple[str | None, bool]]:
    """The files that differ from the user's: each one's edited text, and whether a notebook is to be plain Python."""
    notebooks = [name for name in project.files if as_python and name.lower().endswith(".ipynb")]
    return {name: (edits.get(name), as_python) for name in (*notebooks, *project.unsaved, *edits)}


def _write(project: Project, name: str, text: str | None, as_python: bool, folder: Path) -> None:
    try:
        source = project.source(name)
    except RewriterError:
        with contextlib.suppress(OSError):  # importing it will fail as it does for the user
            (folder / name).touch()
            shutil.copyfile(project.root / name, folder / name)
        return
    text = source.text if text is None else text
    (folder / name).write_bytes(text.encode() if source.notebook and as_python else source.encode(text))
    (folder / name).chmod(0o755 if os.access(project.root / name, os.X_OK) else 0o644)
    os.utime(folder / name, (UNTOUCHED, UNTOUCHED))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _is_data(folder: os.DirEntry[str]) -> bool:
    markers = ("pyvenv.cfg", "conda-meta")
    return folder.name != ".git" and not any(os.path.exists(os.path.join(folder, m)) for m in markers)
