"""The `program` driver for a command that the user gave."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.protocol.driver import Driver
from rewriter.protocol.request import Program

PYTHON = re.compile(r"(python|pypy)[\d.]*(\.exe)?")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
SHELL_OPERATORS = {"&&", "||", "|", ";", ">", ">>", "<", "&"}
TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
TORCHRUN_SWITCHES = {"--standalone", "--use-env", "--use_env"}
FORMS = "a script with its arguments, `python -m MODULE`, `pytest` or `torchrun`"


def from_command(command: str, project: Project, folder: Path) -> Driver:
    """`folder` is where the user would type it; the project's root is tried too. Raises `RewriterError`."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise RewriterError(f"cannot be read as a command: {error}") from error
    if SHELL_OPERATORS & set(words):
        raise RewriterError(f"is not run by a shell, so it cannot chain or redirect. Give {FORMS}")
    environment = []
    while words and ASSIGNMENT.fullmatch(words[0]):
        name, _, value = words.pop(0).partition("=")
        environment.append((name, value))
    words, processes = _without_launcher(words)
    if not words or words == ["-m"]:
        raise RewriterError(f"names nothing to run. Give {FORMS}")
    root = project.root
    start = folder.resolve() if folder.resolve().is_relative_to(root) else root
    if words[0] == "-m":
        args = [_within(word, folder, start, root) for word in words[2:]]
        args += ["-p", "no:cacheprovider"] if words[1] == "pytest" else []
        program = Program(
            "module", words[1], tuple(args), None, _name(start, root), False, processes, tuple(environment)
        )
        return Driver("program", command, program)
    script = next((place for base in (folder, root) if (place := (base / words[0]).resolve()).is_file()), None)
    if script is None:
        raise RewriterError(f"there is no script {words[0]}. Give {FORMS}")
    if script.suffix in (".sh", ".bash", ".bat"):
        raise RewriterError(f"a shell script cannot be traced. Give the command inside it: {FORMS}")
    if not (folder / words[0]).is_file():
        start = root
    args = [_within(word, folder, start, root) for word in words[1:]]
    target = _name(script, root) if script.is_relative_to(root) else str(script)
    return Driver(
        "program",
        command,
        Program("script", target, tuple(args), None, _name(start, root), False, processes, tuple(environment)),
    )


def _without_launcher(words: list[str]) -> tuple[list[str], int]:
    """The script or `-m module` with its arguments, and how many processes run it."""
    first = os.path.basename(words[0]) if words else ""
    if first in ("pytest", "py.test"):
        return ["-m", "pytest", *words[1:]], 1
    if first == "torchrun":
        return _torchrun(words[1:])
    if PYTHON.fullmatch(first):
        words = words[1:]
        while words and words[0].startswith("-") and words[0] != "-m":
            if words[0] == "-c":
                raise RewriterError(f"`python -c` has no file to trace. Give {FORMS}")
            words = words[2 if words[0] in ("-W", "-X") else 1 :]
    if len(words) > 1 and words[0] == "-m" and words[1] in TORCHRUN_MODULES:
        return _torchrun(words[2:])
    return words, 1


def _torchrun(words: list[str]) -> tuple[list[str], int]:
    options: dict[str, str] = {}
    while words and words[0].startswith("-") and words[0] not in ("-m", "--module"):
        name, equals, value = words[0].partition("=")
        takes_next = not equals and name not in TORCHRUN_SWITCHES and len(words) > 1
        options[name.replace("_", "-")] = words[1] if takes_next else value
        words = words[1 + takes_next :]
    processes = options.get("--nproc-per-node", "1")
    if options.get("--nnodes", "1") != "1" or not processes.isdigit() or int(processes) < 2:
        raise RewriterError("a torchrun job must be on one node, with --nproc-per-node a number from 2 up")
    return ["-m" if words[:1] == ["--module"] else word for word in words[:1]] + words[1:], int(processes)


def _within(argument: str, folder: Path, start: Path, root: Path) -> str:
    """A path into the project must lead into the overlay, also when the command was typed elsewhere."""
    path, separator, test = argument.partition("::")
    if not path or (folder.resolve() == start and not os.path.isabs(path)) or not os.path.exists(folder / path):
        return argument
    place = (folder / path).resolve()
    return (os.path.relpath(place, start) if place.is_relative_to(root) else str(place)) + separator + test


def _name(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix()
