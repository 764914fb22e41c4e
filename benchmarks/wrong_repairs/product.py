"""The real `rewriter.fix`, but on an interpreter that has already imported torch."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, chdir, nullcontext
from pathlib import Path
from typing import Self
from unittest import mock

import rewriter
from rewriter.files.project import Project
from rewriter.results import Result
from rewriter.sandbox.pool import Pool
from rewriter.settings import Settings

FIXES_PER_POOL = 250  # a pool keeps each project's overlay and weights until it closes


class Product:
    def __init__(self, steps: int | None = None) -> None:
        self._steps = steps
        self._open = ExitStack()
        self._pool: Pool | None = None
        self._fixes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()
        self._pool, self._fixes = None, 0

    def fix(self, text: str, unsafe_fixes: bool, others: Mapping[str, str] | None = None) -> tuple[str, Result]:
        """What `fix` leaves of `text`, in a project with no other files than `others`."""
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch, "work", "project")  # an overlay also shows the two folders above the project
            root.mkdir(parents=True)
            for name, content in {"train.py": text, **(others or {})}.items():
                (root / name).write_text(content)
            with chdir(root), mock.patch("rewriter.repair.Pool", self._lend):
                result = rewriter.fix(root, steps=self._steps, unsafe_fixes=unsafe_fixes, cache=False, jobs=1)
            return (root / "train.py").read_text(), result

    def _lend(self, project: Project, settings: Settings) -> nullcontext[Pool]:
        if self._fixes >= FIXES_PER_POOL:
            self.close()
        self._fixes += 1
        self._pool = self._pool or self._open.enter_context(Pool(project, settings))
        sandbox = self._pool.any()
        self._pool.settings = sandbox.settings = settings
        sandbox.project = project
        return nullcontext(self._pool)
