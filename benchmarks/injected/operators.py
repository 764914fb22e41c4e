"""Mechanical edits that put a fault into working code.

An edit is a chain such as `drop 87 detach; delete 109-110; retain 98`. Every number is a line of the unedited file,
wherever in the chain it stands: line N lives in `lines[N]`, which an operator may empty or fill with several lines.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

Lines = list[str]


def span(numbers: str) -> range:
    first, _, last = numbers.partition("-")
    return range(int(first), int(last or first) + 1)


def margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def substitute(lines: Lines, at: str, pattern: str, replacement: str) -> None:
    lines[int(at)], count = re.subn(pattern, replacement, lines[int(at)], count=1)
    if not count:
        raise ValueError(f"line {at} does not match {pattern}")


def delete(lines: Lines, numbers: str) -> None:
    for number in span(numbers):
        lines[number] = ""


def move(lines: Lines, numbers: str, after: str) -> None:
    """Put the lines below line `after`, at its indentation."""
    old, new = margin(lines[span(numbers)[0]]), margin(lines[int(after)])
    lines[int(after)] += "".join(
        new + lines[n].removeprefix(old) if lines[n].strip() else lines[n] for n in span(numbers)
    )
    delete(lines, numbers)


def unwrap(lines: Lines, at: str) -> None:
    """Remove a `with` line, and dedent its body."""
    block = next(
        (n for n in ast.walk(ast.parse("".join(lines))) if isinstance(n, ast.With) and n.lineno == int(at)), None
    )
    if block is None:
        raise ValueError(f"no `with` starts at line {at}: `unwrap` must lead its chain")
    outer, inner = margin(lines[block.lineno]), margin(lines[block.body[0].lineno])
    for number in span(f"{at}-{block.end_lineno}"):
        lines[number] = re.sub(f"^{inner}", outer, lines[number])
    delete(lines, at)


def reuse(lines: Lines, at: str, earlier: str) -> None:
    """Replace an expression with the name that an earlier line gave to it."""
    name, value = lines[int(earlier)].strip().split(" = ", 1)
    substitute(lines, at, re.escape(value), name)


def cache(lines: Lines, at: str) -> None:
    substitute(lines, at, "@property", "@functools.cached_property")
    lines[0] = "import functools\n"


OPERATORS: dict[str, Callable[..., None]] = {
    "augment": lambda lines, at: substitute(lines, at, r"([\w.]+) = \1 ([-+*/]) ", r"\1 \2= "),
    "underscore": lambda lines, at, name: substitute(lines, at, rf"\.{name}\(", f".{name}_("),
    "inplace": lambda lines, at: substitute(lines, at, r"(.*[^(])\)", r"\1, inplace=True)"),
    "drop": lambda lines, at, name: substitute(lines, at, rf"\.{name}\b(\(\))?", ""),
    "retain": lambda lines, at: substitute(lines, at, r"\.backward\(\)", ".backward(retain_graph=True)"),
    "overwrite": lambda lines, at: substitute(lines, at, " = ", "[:] = "),
    "mask": lambda lines, at: substitute(lines, at, r"(\w+) = torch\.cl\w+\(\1, max=(\S+)\)", r"\1[\1 > \2] = \2"),
    "rename": lambda lines, at, old, new: substitute(lines, at, rf"\b{old}\b", new),
    **{operator.__name__: operator for operator in (delete, move, unwrap, reuse, cache)},
}


def inject(source: str, edit: str) -> str:
    """Apply a chain of operators. Raises if one does not fit its line, or if the result does not compile."""
    lines = ["", *re.findall(r"[^\n]*\n|[^\n]+", source)]
    for step in edit.split(";"):
        name, *arguments = step.split()
        OPERATORS[name](lines, *arguments)
    compile(edited := "".join(lines), "the edited file", "exec", dont_inherit=True)
    return edited
