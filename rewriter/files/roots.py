"""Which project a path belongs to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

_PROJECT_MARKERS = ("pyproject.toml", "setup.py", ".git")
_CHECKOUT_HINTS = ("requirements.txt", "README.md")
_INSTALLED = ("site-packages", "dist-packages")


class Home(NamedTuple):
    """The folder that a path's imports start from, and how much else in it is related to the path."""

    root: Path
    related: Literal["everything", "packages", "files", "nothing"] = "everything"
    package: Path | None = None
    """The top of the path's package, which is related in any case."""


def home_of(path: Path) -> Home:
    """`path` is absolute and resolved."""
    folder = path if path.is_dir() else path.parent
    installed = any(part in _INSTALLED for part in folder.parts)
    for candidate in _upwards(folder):
        if is_project(candidate):
            return Home(candidate)
    package = None
    for candidate in _upwards(folder):
        # Some checkouts have a stray `__init__.py` at their top.
        if not _holds(candidate, ["__init__.py"]) or (not installed and _holds(candidate, _CHECKOUT_HINTS)):
            break
        package = candidate
    root = package.parent if package else folder
    if root.name in _INSTALLED:
        return Home(root, "nothing", package)
    if is_shared(root):
        return Home(root, "nothing" if package else "packages", package)
    if package and root != Path.cwd() and not _holds(root, _CHECKOUT_HINTS):
        return Home(root, "files", package)
    return Home(root)


def is_project(folder: Path) -> bool:
    return _holds(folder, _PROJECT_MARKERS)


def drives(script: Path, folder: Path) -> bool:
    """Whether a script that lies elsewhere imports something that the folder has and its own has not."""
    imported = re.findall(r"^\s*(?:from|import) +(\w+)", script.read_text(errors="replace"), re.MULTILINE)
    forms = ((name, f"{name}.py") for name in imported)
    return any(_holds(folder, names) and not _holds(script.parent, names) for names in forms)


def enclosing(folder: Path) -> Iterator[Path]:
    """`folder` and those above it whose settings apply to it: up to the top of its repository, if it is in one."""
    above = list(_upwards(folder))
    top = next((index for index, candidate in enumerate(above) if _holds(candidate, [".git"])), 0)
    yield folder
    yield from above[1 : top + 1]


def _upwards(folder: Path) -> Iterator[Path]:
    for candidate in (folder, *folder.parents):
        if is_shared(candidate) or candidate.name in _INSTALLED:
            return
        yield candidate


def is_shared(folder: Path) -> bool:
    """Whether a folder holds things that have nothing to do with each other."""
    places = (os.path.expanduser("~"), os.environ.get("TMPDIR", "/tmp"), "/tmp", "/var/tmp", folder.anchor)
    return any(str(folder) == os.path.realpath(place) for place in places)


def _holds(folder: Path, names: Iterable[str]) -> bool:
    return any(os.path.exists(folder / name) for name in names)
