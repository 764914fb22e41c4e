"""Finds a log's frames in the project, though the job ran under other paths and lines may have moved since."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

from rewriter.crash.log import LoggedFrame, errors_in
from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.protocol.report import Line
from rewriter.tables.errors import Signature

_INSTALLED = re.compile(r"(?:.*/(?:site|dist)-packages|.*/lib/python[\d.]+)/(.*)")
_MOST_ERRORS = 32


@dataclass(frozen=True)
class Crash:
    signature: Signature
    failed: tuple[Line, ...]
    """The project's lines on the way to the error, outermost first. `saved` has those of anomaly mode."""
    saved: tuple[Line, ...]

    @property
    def lines(self) -> tuple[Line, ...]:
        return (*self.failed, *self.saved)

    @property
    def is_exact(self) -> bool:
        """It names a line of the fault itself, and not only the backward that met it."""
        return bool(self.failed if self.signature.is_refusal else self.saved)


def crash_in(log: str, project: Project) -> Crash:
    """The last error that has a line in the project, or else the last."""
    errors = errors_in(log)[-_MOST_ERRORS:]
    if not errors:
        raise RewriterError(
            "the traceback has no error that rewriter repairs, such as 'modified by an inplace operation' or "
            "'backward through the graph a second time'. Give the log as far as its `RuntimeError` line"
        )
    crashes = (Crash(e.signature, _lines(e.failed, project), _lines(e.saved, project)) for e in reversed(errors))
    return next((crash for crash in crashes if crash.lines), Crash(errors[-1].signature, (), ()))


def _lines(frames: Iterable[LoggedFrame], project: Project) -> tuple[Line, ...]:
    return tuple(line for frame in frames if (line := _line(frame, project)))


def _line(frame: LoggedFrame, project: Project) -> Line | None:
    """The one place that fits best: by its code, then by the end of its path, then by its number."""
    ranked: dict[Line, tuple[int, bool]] = {}
    for name in _files(frame.path, project):
        lines = [line.strip() for line in project.text_or_nothing(name).split("\n")]
        for number, code in enumerate(lines, 1):
            if code and (_shows(frame.shown, code) if frame.shown else number == frame.line and frame.path):
                ranked[name, number] = (
                    _common_end(name, frame.path),
                    project.source(name).locate(number)[1] == frame.line,
                )
    highest = max(ranked.values(), default=None)
    best = [line for line, rank in ranked.items() if rank == highest]
    return best[0] if len(best) == 1 else None


def _files(path: str, project: Project) -> list[str]:
    if not path:
        return [name for name in project.files if name.lower().endswith(".ipynb")]
    # In an installed package the whole path counts, or torch's own `module.py` would be taken for the project's.
    installed = _INSTALLED.fullmatch(path)
    end = f"/{installed[1] if installed else posixpath.basename(path)}"
    return [name for name in project.files if f"/{project.root.name}/{name}".endswith(end)]


def _shows(shown: str, code: str) -> bool:
    """What comes before the code is a prefix of the log's, and ends in indentation or a guide line."""
    before = shown.removesuffix(code)
    return before != shown and (not before.strip() or before.endswith(("  ", "\t", "│ ")))


def _common_end(name: str, path: str) -> int:
    return len(posixpath.commonprefix([name.split("/")[::-1], path.split("/")[::-1]]))
