"""A notebook cell as plain Python: whatever only IPython understands is masked, and so never runs."""

from __future__ import annotations

import re
from collections.abc import Sequence

MASK = "# ipython: "

_WRAPS_PYTHON = {"time", "capture", "prun"}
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
    for line in cell:
        starts_statement = not (depth or quote or continued)
        if in_escape:
            masked.append(MASK + line)
        elif starts_statement and (_ESCAPE.match(line) or (after_code and _FUTURE.match(line))):
            # Only the top of a file may import from `__future__`, but any cell may.
            indent = line[: len(line) - len(line.lstrip())]
            masked.append(f"{indent}pass  {MASK}{line.lstrip()}" if indent else MASK + line)
            in_escape = True
        else:
            masked.append(line)
            depth, quote = _after(line, depth, quote)
        continued = line.endswith("\\")
        in_escape = in_escape and continued
    return masked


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
