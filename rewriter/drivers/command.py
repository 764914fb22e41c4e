"""The `program` driver for a command that the user gave.

Any command runs in a shell, as typed. One that only starts Python is forked from the interpreter that has already
imported torch, which is quicker.
"""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.files.walk import is_code
from rewriter.protocol.driver import Driver
from rewriter.protocol.request import Program

PYTHON = re.compile(r"python3?")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
READ_AT_IMPORT = re.compile(r"(?!PYTHONPATH=)(PYTHON|(PY)?TORCH|LD_|OMP_|MKL_|PATH=)")
QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*"|\\.""")
FOR_THE_SHELL = re.compile(r"[|&;<>()$`*?~{}\n#]")
MODULES = {"pytest": "pytest", "py.test": "pytest", "torchrun": "torch.distributed.run"}
RUN_NOTEBOOKS = ("ipython", "ipython3", "jupyter", "jupyter-execute", "jupyter-nbconvert", "papermill")


def from_command(command: str, project: Project, folder: Path) -> Driver:
    """`folder` is where the user would type it; the project's root is tried too. Raises `RewriterError`."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise RewriterError(f"cannot be read as a command: {error}") from error
    settings = []
    while words and ASSIGNMENT.fullmatch(words[0]):
        settings.append(words.pop(0))
    root = project.root
    start = folder.resolve() if folder.resolve().is_relative_to(root) else root
    needs_shell = FOR_THE_SHELL.search(QUOTED.sub("", command)) or any(map(READ_AT_IMPORT.match, settings))
    direct = None if needs_shell else _for_python(words)
    if direct is None:
        # Our own entry has to stay in PYTHONPATH.
        line = re.sub(r"(?<![\w$])PYTHONPATH=", 'PYTHONPATH="$REWRITER_SITE":', command)
        return Driver("program", command, Program("shell", line, cwd=os.path.relpath(folder.resolve(), root)))
    if direct in ([], ["-m"]):
        raise RewriterError("names nothing to run")
    environment = tuple((name, value) for name, _, value in (setting.partition("=") for setting in settings))
    if direct[0] == "-m":
        args = [_within(word, folder, start, root) for word in direct[2:]]
        args += ["-p", "no:cacheprovider"] if direct[1] == "pytest" else []
        program = Program("module", direct[1], tuple(args), cwd=_name(start, root), environment=environment)
        return Driver("program", command, program)
    script = next((place for base in (folder, root) if (place := (base / direct[0]).resolve()).is_file()), None)
    if script is None:
        raise RewriterError(f"there is no script {direct[0]}")
    if not (folder / direct[0]).is_file():
        start = root
    args = [_within(word, folder, start, root) for word in direct[1:]]
    target = _name(script, root) if script.is_relative_to(root) else str(script)
    program = Program("script", target, tuple(args), cwd=_name(start, root), environment=environment)
    return Driver("program", command, program)


def _for_python(words: list[str]) -> list[str] | None:
    """The script or `-m module` with its arguments. None if the command does more than that."""
    first, *rest = words or ["python"]
    if first in MODULES:
        return ["-m", MODULES[first], *rest]
    if first in RUN_NOTEBOOKS and (notebooks := [word for word in rest if word.endswith(".ipynb")]):
        if first == "papermill" and any(word.startswith(("-p", "-r", "-f", "-y", "--param")) for word in rest):
            raise RewriterError("papermill's parameters cannot be passed on; set them in the notebook")
        return notebooks[:1]  # a kernel's cells have no file, so their lines could not be told
    if PYTHON.fullmatch(first):
        rest = rest[rest[:1] == ["-u"] :]
        return rest if rest[:1] == ["-m"] or not "".join(rest[:1]).startswith("-") else None
    return words if is_code(first) else None


def _within(argument: str, folder: Path, start: Path, root: Path) -> str:
    """A path into the project must lead into the overlay, also when the command was typed elsewhere."""
    path, separator, test = argument.partition("::")
    if not path or (folder.resolve() == start and not os.path.isabs(path)) or not os.path.exists(folder / path):
        return argument
    place = (folder / path).resolve()
    return (os.path.relpath(place, start) if place.is_relative_to(root) else str(place)) + separator + test


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()
