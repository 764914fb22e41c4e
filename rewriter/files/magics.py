"""A notebook cell as plain Python: whatever only IPython understands is masked, and so never runs.

The Python that a magic such as `%time` runs stays Python, with the magic in a comment after it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from rewriter.errors import RewriterError
from rewriter.files import syntax

MASK = "# ipython: "

_WRAPS_PYTHON = {"time", "timeit", "capture", "prun", "memit"}
_VALUED_OPTIONS = {"time": "", "timeit": "nrpv", "prun": "lsTD", "memit": "rti", "lprun": "fmDTu", "mprun": "fT"}
"""The magics that run the rest of their line, each with its options that take a value."""
_RUNS_PYTHON = re.compile(rf"\s*(?:([\w.,()\[\]\s*]+?)=\s*)?(%%?({'|'.join(_VALUED_OPTIONS)}))(\s.*)")
_TIMED = re.compile(rf"(\s*)(.*)  {MASK}%time")
_CELL_MAGIC = re.compile(r"\s*%%(\w+)")
_ESCAPE = re.compile(
    r"""\s*(?: [%!?]                                       # magic, shell command or help
             | [\w.,()\[\]\s*]+?=\s*(?:!|%[A-Za-z_])        # ... assigned to a name
             | [\w.*\[\]()]+\?\??\s*$
             | (?:pip3?|conda|cd|ls|cat|cp|mv|rm|mkdir|run|env|matplotlib|load_ext|autoreload)
               \s+(?!(?:if|and|or|in|is|not)\b)(?:[\w~$"']|-+[a-z]|\.+/|\.\.|/\w)   # `%` may be left out
             | (?:ls|pwd)\s*$
           )""",
    re.VERBOSE,
)
_FUTURE = re.compile(r"from\s+__future__\s+import\s+[\w\s,]+(?:#.*)?$")
_TOKEN = re.compile(r"""\\.|\"\"\"|'''|["'#()\[\]{}]""")


def mask(cell: Sequence[str], *, after_code: bool) -> list[str]:
    """One line for each of `cell`'s. `after_code`: an earlier cell holds statements."""
    first = next((line for line in cell if line.strip()), "")
    if (magic := _CELL_MAGIC.match(first)) and magic[1] not in _WRAPS_PYTHON:
        return [MASK + line for line in cell]
    masked = []
    depth, quote = 0, ""
    continued = in_escape = False
    for number, line in enumerate(cell):
        starts_statement = not (depth or quote or continued)
        if in_escape:
            masked.append(MASK + line)
        elif starts_statement and (_ESCAPE.match(line) or (after_code and _FUTURE.match(line))):
            # Only the top of a file may import from `__future__`, but any cell may.
            indent = line[: len(line) - len(line.lstrip())]
            plain = f"{indent}pass  {MASK}{line.lstrip()}" if indent else MASK + line
            python = _python_in(cell[number:])
            masked.append(indent + python if python else plain)
            in_escape = True
        else:
            masked.append(line)
            depth, quote = _after(line, depth, quote)
        continued = line.endswith("\\")
        in_escape = in_escape and continued
    return masked


def is_fixed(line: str) -> bool:
    """Whether no edit may touch a line of the masked text. The statement after a plain `%time` may change."""
    return MASK in line and not _TIMED.fullmatch(line)


def unmask(line: str) -> str:
    """An edited line as the notebook has it."""
    return f"{timed[1]}%time {timed[2]}" if (timed := _TIMED.fullmatch(line)) else line


def _python_in(rest: Sequence[str]) -> str | None:
    """What the magic on the first of these lines runs, with the magic as a comment."""
    last = next((number for number, line in enumerate(rest) if not line.endswith("\\")), len(rest) - 1)
    found = _RUNS_PYTHON.fullmatch(" ".join(line.removesuffix("\\") for line in rest[: last + 1]))
    if found is None:
        return None
    target, magic, name, text = found.groups()
    valued = f"-[a-zA-Z]*?[{_VALUED_OPTIONS[name]}]\\s*\\S+|" if _VALUED_OPTIONS[name] else ""
    flags = "--[a-z-]+" if name == "time" else "-[a-zA-Z]+"
    options = re.match(rf"(?:\s+(?:{valued}{flags})(?=\s|$))*", text)
    python = text[options.end() if options else 0 :].strip()
    python = f"{target.strip()} = {python}" if target and name == "time" else python
    try:
        body = syntax.parse("<magic>", python).body
    except RewriterError:
        return None
    match body:
        case [ast.Assign([ast.Name() | ast.Tuple()], value)] if magic == "%timeit":
            python = ast.unparse(value)  # It runs in a function, so it binds no name of the notebook's.
    comment = magic + (options[0] if options else "") + " ..." * bool(last)
    return f"{python}  {MASK}{comment}" if body else None


def _after(line: str, depth: int, quote: str) -> tuple[int, str]:
    """The open brackets and the open string once `line` has been read."""
    for token in _TOKEN.findall(line):
        if quote:
            quote = "" if token.startswith(quote) else quote
        elif token == "#":
            break
        elif token[0] in "\"'":
            quote = token
        elif token[0] != "\\":
            depth = max(depth + (1 if token in "([{" else -1), 0)
    return depth, quote if len(quote) == 3 or line.endswith("\\") else ""
