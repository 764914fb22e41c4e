"""`.gitignore` files and the `exclude` setting, which share one syntax."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple


class Patterns(NamedTuple):
    """Patterns, and the folder that they are relative to."""

    prefix: str
    check: Callable[[str], bool | None]

    def verdict(self, path: str) -> bool | None:
        """True: left out. False: taken back in by a `!` pattern. A folder's path ends in a separator."""
        return self.check(path.removeprefix(self.prefix)) if path.startswith(self.prefix) else None


def compile_patterns(folder: Path, patterns: Sequence[str]) -> Patterns:
    """A pattern is compiled only once a path holds its longest word. Most of a usual `.gitignore` never is."""
    needs = [(max(re.findall(r"[\w.-]*", re.split(r"[\[\\]", it)[0]), key=len), it) for it in patterns]

    def check(path: str) -> bool | None:
        possible = tuple([pattern for word, pattern in needs if word in path])
        return _compiled(possible)(path) if possible else None

    return Patterns(os.path.join(folder, ""), check)


@functools.lru_cache(maxsize=1024)
def _compiled(patterns: tuple[str, ...]) -> Callable[[str], bool | None]:
    from pathspec import GitIgnoreSpec  # costs as much as the rest of a small `check`

    def is_valid(pattern: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([pattern])
        except (ValueError, re.error):
            return False
        return True

    try:
        spec = GitIgnoreSpec.from_lines(patterns)
    except (ValueError, re.error):  # git, too, passes over a malformed pattern
        spec = GitIgnoreSpec.from_lines(filter(is_valid, patterns))
    return lambda path: spec.check_file(path).include


def git_patterns(folder: Path) -> tuple[Patterns, ...]:
    """What git ignores by the files of this one folder, weakest first."""
    found = []
    for name in (".git/info/exclude", ".gitignore"):
        if (folder / name).is_file():
            with contextlib.suppress(OSError):
                text = (folder / name).read_text("utf-8-sig", "surrogateescape")
                if patterns := [line for line in text.split("\n") if line.strip() and not line.startswith("#")]:
                    found.append(compile_patterns(folder, patterns))
    return tuple(found)


def is_ignored(path: str, layers: tuple[Patterns, ...]) -> bool:
    return next((verdict for layer in reversed(layers) if (verdict := layer.verdict(path)) is not None), False)
