"""Finds autograd's errors in a log, each with its frames, as Python, IPython, rich or pytest printed them."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from rewriter.errors import RewriterError
from rewriter.tables.errors import Signature, fault_in, signature

MAX_MEGABYTES = 50
_LONGEST_LINE = 2000
_WRAPPED = 8  # lines that one message may be spread over
_SHOWN = 40  # lines of source that IPython may print before the marked one

_COLOUR = re.compile(r"(?:\x1b|#033|\^\[|\\u001b)\[[0-9;?]*[A-Za-z]")
_RECORD = re.compile(r'^\{".*\}(?=\r?$)', re.MULTILINE)
_PROCESS = re.compile(r"^\s*\d+: |\[(?:rank|default) ?\d+\]|\[\d+,\d+\]<std|\bpid=\d+")
_FORWARD = re.compile(r"Traceback of forward call|Previous calculation was induced")
_START = re.compile(r"Traceback \(most recent call last\)")
_PYTHON = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+)')
_CELL = re.compile(r"(?:Cell|Input) In ?\[\d*\]|<ipython-input-[\w-]+>|<command-\d+>")
_OTHER = re.compile(r"(?<![^\s│])(?P<path>[^\s│]+\.py)(?::(?P<line>\d+)(?:,? in |: |:$|$)| in )")
_MARKED = re.compile(r"(?:-*>|❱) +(?P<line>\d+) (?P<code>.*)")


@dataclass(frozen=True)
class LoggedFrame:
    path: str
    """With `/`; empty for a notebook's cell."""
    line: int
    shown: str
    """A line of the log that ends in the frame's code; empty if there is none to go by."""


@dataclass(frozen=True)
class LoggedError:
    signature: Signature
    failed: tuple[LoggedFrame, ...] = ()
    """Outermost first."""
    saved: tuple[LoggedFrame, ...] = ()
    """What anomaly mode adds: the forward call whose backward failed."""


def read(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return text_of(stream, str(path))
    except OSError as error:
        raise RewriterError(f"the traceback {path} cannot be read: {error.strerror}") from error


def text_of(stream: BinaryIO, name: str) -> str:
    raw = stream.read(MAX_MEGABYTES * 2**20 + 1)
    if len(raw) > MAX_MEGABYTES * 2**20:
        raise RewriterError(f"{name} is over the limit of {MAX_MEGABYTES} MB for a log; give its end, as from `tail`")
    text = raw.decode(json.detect_encoding(raw), "replace")
    return _outputs(text, name) if name.lower().endswith(".ipynb") else text


def _outputs(notebook: str, name: str) -> str:
    try:
        outputs = [output for cell in json.loads(notebook)["cells"] for output in cell.get("outputs", ())]
        return "\n".join("".join(each.get("text", "")) + "\n".join(each.get("traceback", ())) for each in outputs)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RewriterError(f"{name} cannot be read as a notebook: {error}") from error


def errors_in(log: str) -> list[LoggedError]:
    """In the order of the log. The lines of processes that wrote at once are taken apart first."""
    processes: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for number, whole in enumerate(_COLOUR.sub("", _RECORD.sub(_printed, log)).splitlines()):
        line = whole[-_LONGEST_LINE:].rstrip("│ ")
        process = _PROCESS.search(line)
        processes[process[0].strip() if process else ""].append((number, line))
    found = [(lines[at][0], error) for lines in processes.values() for at, error in _errors([t for _, t in lines])]
    # A launcher may mark the lines of the error with a rank, and not those of anomaly mode's warning.
    warned = _Stacks.of([text for _, text in processes[""]]).saved if len(processes) > 1 else []
    ordered = (error for _, error in sorted(found, key=lambda item: item[0]))
    return [LoggedError(error.signature, error.failed, error.saved or tuple(warned)) for error in ordered]


def _printed(record: re.Match[str]) -> str:
    """Docker and structured loggers keep printed lines in the strings of a JSON record."""
    try:
        texts = [value for value in json.loads(record[0]).values() if isinstance(value, str) and "\n" in value]
    except (ValueError, RecursionError):
        texts = []
    return "".join(texts).removesuffix("\n") or record[0]


@dataclass
class _Stacks:
    failed: list[LoggedFrame] = field(default_factory=list)
    saved: list[LoggedFrame] = field(default_factory=list)
    _in_forward: bool = False

    @classmethod
    def of(cls, lines: Sequence[str]) -> _Stacks:
        stacks = cls()
        for at in range(len(lines)):
            stacks.read(lines, at)
        return stacks

    def read(self, lines: Sequence[str], at: int) -> None:
        if _FORWARD.search(lines[at]):
            self.saved, self._in_forward = [], True
        elif _START.search(lines[at]):
            self.failed, self._in_forward = [], False
        elif frame := _frame(lines, at):
            (self.saved if self._in_forward else self.failed).append(frame)


def _errors(lines: Sequence[str]) -> Iterator[tuple[int, LoggedError]]:
    stacks = _Stacks()
    for at, line in enumerate(lines):
        is_start = "RuntimeError" in line or fault_in(line)
        if is_start and (found := signature(" ".join(" ".join(lines[at : at + _WRAPPED]).split()))):
            yield at, LoggedError(found, tuple(stacks.failed), tuple(stacks.saved))
            stacks = _Stacks()
        else:
            stacks.read(lines, at)


def _frame(lines: Sequence[str], at: int) -> LoggedFrame | None:
    line = lines[at]
    if found := _PYTHON.search(line):
        code = lines[at + 1] if lines[at + 1 : at + 2] else ""
        has_code = not (_PYTHON.search(code) or "Error" in code)
        is_cell = _CELL.search(found["path"]) or "ipykernel_" in found["path"]
        return LoggedFrame("" if is_cell else found["path"].replace("\\", "/"), int(found["line"]), code * has_code)
    found = _OTHER.search(line) if ".py" in line else None
    if not (found or _CELL.search(line)):
        return None
    path = found["path"].replace("\\", "/") if found and "ipykernel_" not in line else ""
    number = int(found["line"] or 0) if found else 0
    for marked in filter(None, map(_MARKED.search, lines[at + 1 : at + _SHOWN])):
        if number in (0, int(marked["line"])):
            return LoggedFrame(path, int(marked["line"]), marked["code"])
    return LoggedFrame(path, number, "") if number else None
