"""Whether the project on disk is still the one that a repair was verified on."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from rewriter.files.project import Project
from rewriter.files.walk import settings_files


class Snapshot:
    """Taken before anything is read. Any Python file counts, since any may hold a caller."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._started = time.time_ns()
        self._settings = set(settings_files(project.root))

    def difference(self, now: Project, loaded: Collection[str], commands: Sequence[str]) -> tuple[Path, str] | None:
        """A file and what became of it. `now` is a fresh listing, and `loaded` the files that runs imported."""
        project = self._project
        before, after = ({each.root / name for name in each.files} for each in (project, now))
        settings = set(settings_files(project.root))
        touched = {path for path in settings & self._settings if self._is_touched(path)}
        named = {path for path in touched | (settings ^ self._settings) if self._is_named(path.name, commands)}
        before |= named & self._settings
        after |= named & settings
        for path in sorted(before ^ after):
            return path, "appeared" if path in after else "vanished"
        for path in sorted(before | {project.root / name for name in loaded}):
            name = path.relative_to(project.root).as_posix()
            raw = project.bytes_read(name)
            if name in project.unsaved:
                continue
            if self._is_touched(path) if raw is None else _differs(path, raw):
                return path, "changed"
        return None

    def _is_touched(self, path: Path) -> bool:
        try:
            return os.stat(path).st_ctime_ns >= self._started
        except OSError:
            return path.relative_to(self._project.root).as_posix() in self._project.files

    def _is_named(self, name: str, commands: Sequence[str]) -> bool:
        """A run can have read a settings file that the code or a command names."""
        return any(name in command for command in commands) or any(
            name in self._project.text_or_nothing(f) for f in self._project.files
        )


def _differs(path: Path, raw: bytes) -> bool:
    try:
        return not path.is_file() or path.read_bytes() != raw
    except OSError:
        return True
