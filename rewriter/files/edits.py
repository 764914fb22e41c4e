"""Edited texts of a project's files, as a patch or on disk."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from rewriter.errors import RewriterError
from rewriter.files import patch
from rewriter.files.project import Project, display
from rewriter.files.write import Replacement, WriteError, replace_together
from rewriter.results import Skipped


class Refused(RewriterError):
    def __init__(self, path: Path, reason: str) -> None:
        self.skipped = Skipped(display(path), reason)
        super().__init__(f"{self.skipped.path}: {reason}")


def render(project: Project, texts: Mapping[str, str]) -> str:
    """A patch to apply in the working directory or, for files outside it, in the project's root."""
    # git refuses a path that starts with `..`.
    base = Path.cwd()
    if not project.root.is_relative_to(base) and any(
        project.display(name).startswith("../") for name in project.targets
    ):
        base = project.root
    return "".join(
        patch.as_text(patch.unified(item.path.relative_to(base).as_posix(), item.old, item.new))
        for item in _replacements(project, texts)
    )


def write(project: Project, texts: Mapping[str, str]) -> None:
    """Write all of the files or, raising `Refused`, none."""
    try:
        replace_together(project.root, _replacements(project, texts))
    except WriteError as error:
        raise Refused(error.path, error.reason) from error


def _replacements(project: Project, texts: Mapping[str, str]) -> list[Replacement]:
    replacements = []
    for name, text in sorted(texts.items()):
        try:
            source = project.source(name)
            replacements.append(Replacement(project.root / name, source.raw, source.encode(text)))
        except RewriterError as error:
            raise Refused(project.root / name, str(error)) from error
    return replacements
