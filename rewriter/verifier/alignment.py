"""How the lines of an edited project correspond to the original's."""

from __future__ import annotations

import ast
import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rewriter.files import lines
from rewriter.protocol.report import Line

_COPIES = re.compile(r"\.(clone|detach|copy)\(\)")
_SIMPLE = (ast.Assign, ast.AugAssign, ast.Expr, ast.Return)


@dataclass(frozen=True)
class Hunk:
    """A run of changed lines. It ran if any of `lines` did."""

    first: Line
    lines: frozenset[Line]


class Alignment:
    def __init__(self, texts: Mapping[str, tuple[str, str]]) -> None:
        """`texts` holds the old and the new text of each file that differs."""
        self.files = frozenset(texts)
        self._origins: dict[str, list[lines.LineOrigin]] = {}
        self.written: list[Hunk] = []
        """In the new text."""
        self.deleted: list[Hunk] = []
        """In the old text: statements that are gone, with nothing in their place."""
        self.replaced: set[Line] = set()
        """In the old text: every line that is not kept."""
        self.moved: set[str] = set()
        """The text of each line that now stands elsewhere."""
        self.repeats: list[Line] = []
        """New lines that were not merely moved, and so may recompute something."""
        self.is_in_place = True
        """Simple statements stand where the old ones stood: a run that does not come to the new missed the old."""
        for name, (old, new) in texts.items():
            self._align(name, old, new)

    def original(self, line: Line) -> Line:
        """The line that this one is, replaces or follows."""
        origin = self._origin(line)
        return line if origin is None else (line[0], origin.neighbour + 1)

    def unchanged(self, line: Line) -> Line | None:
        origin = self._origin(line)
        return line if origin is None else None if origin.kept is None else (line[0], origin.kept + 1)

    def _origin(self, line: Line) -> lines.LineOrigin | None:
        origins = self._origins.get(line[0])
        return origins[min(line[1], len(origins)) - 1] if origins else None

    def _align(self, name: str, old_text: str, new_text: str) -> None:
        old, new = lines.bare(old_text), lines.bare(new_text)
        self._origins[name] = lines.origins(old, new)
        changes = lines.changes(old, new)
        gone = Counter(old[index] for change in changes for index in change.old)
        removed = {line.strip() for line in gone}
        added = {new[index].strip() for change in changes for index in change.new}
        self.moved |= removed & added
        old_statements, new_statements = _statements(old_text), _statements(new_text)
        old_margins, new_margins = _margins(old_text), _margins(new_text)
        for change in changes:
            margins = {old_margins.get(i + 1) for i in change.old} | {new_margins.get(i + 1) for i in change.new}
            self.is_in_place &= bool(change.new) and len(margins) == 1 and None not in margins
            self.replaced.update((name, index + 1) for index in change.old)
            self.written += _hunk(name, [index + 1 for index in change.new], new_statements)
            # Of lines that only moved or were indented, some must run; of new ones, each.
            for index in (index for index in change.new if new[index].strip() not in removed):
                self.written += _hunk(name, [index + 1], new_statements)
            if not change.new:
                self.deleted += _hunk(name, [i + 1 for i in change.old if old[i].strip() not in added], old_statements)
            for index in change.new:
                gone[new[index]] -= 1
                is_moved = gone[new[index]] >= 0
                if not is_moved and not _only_reworded(new[index], [old[i] for i in change.old]):
                    self.repeats.append((name, index + 1))


def _margins(text: str) -> dict[int, int]:
    """The indentation of each simple statement that has its lines to itself, for each of those lines."""
    source = text.split("\n")
    found: dict[int, int] = {}
    shared = set[int]()
    for node in _running(text):
        if source[node.lineno - 1].encode()[: node.col_offset].strip():
            shared.add(node.lineno)
        elif isinstance(node, _SIMPLE):
            found.update(dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), node.col_offset))
    return {line: margin for line, margin in found.items() if line not in shared}


def _only_reworded(line: str, replaced: list[str]) -> bool:
    """An assignment that stands where one to the same variable stood is that statement still. So is one with a copy."""
    if _COPIES.sub("", line) in (_COPIES.sub("", old) for old in replaced):
        return True
    target, equals, _ = line.partition("=")
    return bool(equals) and any(old.partition("=")[0].strip(" \t+-*/") == target.strip(" \t+-*/") for old in replaced)


def _hunk(name: str, numbers: list[int], statements: Mapping[int, range]) -> Iterator[Hunk]:
    code = [number for number in numbers if number in statements]
    if code:
        yield Hunk((name, code[0]), frozenset((name, line) for number in code for line in statements[number]))


def _statements(text: str) -> dict[int, range]:
    """For each line of code, the lines of its statement, or of its statement's header."""
    found: dict[int, range] = {}
    for node in _running(text):
        body = getattr(node, "body", None)
        last = max(body[0].lineno - 1, node.lineno) if body else node.end_lineno or node.lineno
        found.update(dict.fromkeys(range(node.lineno, last + 1), range(node.lineno, last + 1)))
    source = text.split("\n")
    return {line: own for line, own in found.items() if source[line - 1].strip()[:1] not in ("", "#")}


@functools.lru_cache(maxsize=16)
def _running(text: str) -> list[ast.stmt]:
    """The statements that a run can be seen to come to."""
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError:
        return []
    return [
        node
        for node in nodes
        if isinstance(node, ast.stmt) and not isinstance(node, ast.Global | ast.Nonlocal)
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]
