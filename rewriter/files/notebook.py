"""A Jupyter notebook's code cells as one Python text, and edits of that text put back into its JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rewriter.errors import RewriterError
from rewriter.files import lines, magics, syntax

_MARKER = "# ---- notebook cell {} ----"
_SPACE = re.compile(r"[\s\ufeff]*")
_LITERAL = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPED_LINE = re.compile(r"(?:[^\\]|\\[^n])*\\n|.+")


@dataclass(frozen=True)
class _Cell:
    number: int
    """Counted from 1, over cells of every type."""
    stored: list[str]
    shown: list[str]
    margin: str
    """IPython drops an indentation that the whole cell shares."""
    problem: str | None
    """Why it is masked whole."""


def load(raw: bytes) -> tuple[str, tuple[tuple[int, int], ...], str | None]:
    """The text, the first line and number of each code cell, and what is wrong with those that do not parse."""
    text: list[str] = []
    starts: list[tuple[int, int]] = []
    cells = _cells(raw)
    for cell in cells:
        if starts:
            text.append(_MARKER.format(cell.number))
        starts.append((len(text) + 1, cell.number))
        text += cell.shown
    problems = "; ".join([cell.problem for cell in cells if cell.problem][:3])
    return "".join(f"{line}\n" for line in text), tuple(starts), problems or None


def store(raw: bytes, text: str) -> bytes:
    """Only the `source` of the edited cells is rewritten."""
    cells = _cells(raw)
    document = raw.decode()
    spans = _source_spans(document)
    for cell, edited in reversed(list(zip(cells, _divide(text, cells), strict=True))):
        if edited != cell.shown:
            if cell.number not in spans:
                raise RewriterError(f"cell {cell.number} has no source to hold the edit")
            start, end = spans[cell.number]
            value = _render(document[start:end], _splice(cell, edited))
            document = document[:start] + value + document[end:]
    stored = document.encode()
    if _statements(load(stored)[0]) != _statements(text):
        raise RewriterError("the edit does not fit the notebook's cells")
    return stored


def _statements(text: str) -> list[str]:
    return [line for line in lines.bare(text) if line.strip()]


def _cells(raw: bytes) -> list[_Cell]:
    cells = []
    after_code = False
    for number, source in _code(raw):
        stored = lines.split(source)
        bare = lines.bare(source)
        first = next((line for line in bare if line.strip()), "")
        margin = "" if first.lstrip().startswith("#") else first[: len(first) - len(first.lstrip())]
        shown = magics.mask([line.removeprefix(margin) for line in bare], after_code=after_code)
        try:
            after_code |= bool(syntax.parse("<cell>", "\n".join(shown)).body)
            problem = None
        except RewriterError as error:
            shown, problem = [magics.MASK + line for line in bare], f"cell {number} is left out: {error}"
        cells.append(_Cell(number, stored, shown, margin, problem))
    return cells


def _code(raw: bytes) -> list[tuple[int, str]]:
    try:
        document = json.loads(raw.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise RewriterError(f"not a notebook: its JSON is invalid ({error})") from error
    if not isinstance(document, dict) or not isinstance(document.get("cells"), list):
        raise RewriterError("not a notebook of format 4: it has no list of cells")
    language = _member(document, "metadata", "kernelspec", "language") or _member(
        document, "metadata", "language_info", "name"
    )
    if language and "python" not in str(language).lower():
        raise RewriterError(f"a notebook in {language}, not Python")
    code = []
    for number, cell in enumerate(document["cells"], 1):
        kind = _member(cell, "cell_type")
        if kind not in ("code", "markdown", "raw", "heading"):
            raise RewriterError(f"not a valid notebook: cell {number} has the unknown type {kind!r}")
        if kind == "code":
            try:
                code.append((number, "".join(cell.get("source", ""))))
            except TypeError as error:
                raise RewriterError(f"not a valid notebook: the source of cell {number} is not text") from error
    return code


def _member(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _divide(text: str, cells: list[_Cell]) -> list[list[str]]:
    markers = [_MARKER.format(cell.number) for cell in reversed(cells[1:])]
    parts: list[list[str]] = [[]]
    for line in lines.bare(text):
        if markers and line.strip() == markers[-1]:
            markers.pop()
            parts.append([])
        else:
            parts[-1].append(line)
    if len(parts) != len(cells):
        raise RewriterError("the edit would merge or reorder the notebook's cells")
    return parts


def _splice(cell: _Cell, edited: list[str]) -> list[str]:
    if list(filter(magics.is_fixed, edited)) != list(filter(magics.is_fixed, cell.shown)):
        raise RewriterError(f"the edit would change a magic or a shell line in cell {cell.number}")
    plain = [line.rstrip("\r\n") for line in cell.stored]
    unmasked = dict(zip(cell.shown, plain, strict=True))
    stored = [unmasked.get(line, line and cell.margin + magics.unmask(line)) for line in edited]
    return lines.splice(cell.stored, plain, stored)


def _render(old: str, source: list[str]) -> str:
    """The JSON of a cell's source, laid out and escaped as `old` is."""
    literals = list(_LITERAL.finditer(old))
    spelled = {json.loads(f'"{part}"'): part for literal in literals for part in _ESCAPED_LINE.findall(literal[1])}
    escaped = old.isascii() and re.search(r"\\u(?!00[0-7])", old) is not None
    parts = [spelled.get(line) or json.dumps(line, ensure_ascii=escaped)[1:-1] for line in source if line]
    if old.startswith('"'):
        return '"' + "".join(parts) + '"'
    opening, closing = (old[: literals[0].start()], old[literals[-1].end() :]) if literals else ("[", "]")
    between = old[literals[0].end() : literals[1].start()] if len(literals) > 1 else "," + opening[1:]
    return opening + between.join(f'"{part}"' for part in parts) + closing


def _source_spans(document: str) -> dict[int, tuple[int, int]]:
    """Where the value of each cell's `source` lies in the document, by the cell's number."""
    cells = {key: start for key, start, _ in _children(document, _skip_space(document, 0))}["cells"]
    return {
        number: (start, end)
        for number, (_, cell, _) in enumerate(_children(document, cells), 1)
        for key, start, end in _children(document, cell)
        if key == "source"
    }


def _children(document: str, opening: int) -> Iterator[tuple[str | None, int, int]]:
    """The key and span of each value in the valid JSON object or array that starts at `opening`."""
    decoder = json.JSONDecoder()
    at = _skip_space(document, opening + 1)
    while document[at] not in "]}":
        key = None
        if document[opening] == "{":
            key, at = decoder.raw_decode(document, at)
            at = _skip_space(document, document.index(":", at) + 1)
        _, end = decoder.raw_decode(document, at)
        yield key, at, end
        at = _skip_space(document, end)
        if document[at] == ",":
            at = _skip_space(document, at + 1)


def _skip_space(document: str, at: int) -> int:
    space = _SPACE.match(document, at)
    return space.end() if space else at
