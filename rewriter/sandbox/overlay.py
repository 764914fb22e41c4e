"""A scratch copy of the project: its code copied, its data linked."""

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


class Overlay:
    def __init__(self, project: Project, folder: Path) -> None:
        self._project = project
        self._top = folder
        self._ancestors = project.root.parents[:ANCESTORS]
        above = self._ancestors[-1] if self._ancestors else project.root
        self.root = folder / project.root.relative_to(above)
        self._code = set(project.files)
        self._code_folders = {str(parent) for name in project.files for parent in PurePosixPath(name).parents}
        self._stamped: list[Path] = []
        self._edits: dict[str, str] = {}

    def lay(self, edits: Mapping[str, str]) -> None:
        """Make the overlay the project with `edits`, with nothing left of an earlier run."""
        if not self._is_untouched():
            self._build()
        for name in self._edits.keys() | edits.keys():
            if self._edits.get(name) != edits.get(name):
                self._write(name, edits.get(name))
        self._edits = dict(edits)

    def _is_untouched(self) -> bool:
        try:
            return bool(self._stamped) and all(path.lstat().st_mtime == UNTOUCHED for path in self._stamped)
        except OSError:
            return False

    def _build(self) -> None:
        shutil.rmtree(self._top, ignore_errors=True)
        self.root.mkdir(parents=True)
        self._stamped, self._edits = [self.root], {}
        for original, copy in zip(self._ancestors, self.root.parents, strict=False):
            for entry in _entries(original)[:LARGE_FOLDER]:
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
                    self._write(name, None)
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

    def _write(self, name: str, text: str | None) -> None:
        try:
            source = self._project.source(name)
        except RewriterError:
            with contextlib.suppress(OSError):  # importing it will fail as it does for the user
                (self.root / name).touch()
                shutil.copyfile(self._project.root / name, self.root / name)
            return
        if source.notebook:
            content = (source.text if text is None else text).encode()
        else:
            content = source.raw if text is None else source.encode(text)
        (self.root / name).write_bytes(content)
        os.utime(self.root / name, (UNTOUCHED, UNTOUCHED))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _is_data(folder: os.DirEntry[str]) -> bool:
    markers = ("pyvenv.cfg", "conda-meta")
    return not folder.name.startswith(".") and not any(os.path.exists(os.path.join(folder, m)) for m in markers)
