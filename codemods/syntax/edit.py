"""Edits as splices into the text. LibCST says where, and never reprints what an edit does not touch."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

import libcst as cst

from codemods.syntax.file import File, Statement, statements, walk
from codemods.syntax.uses import calls, reads

ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript)
NOTEBOOK_MARKS = ("# ---- notebook cell", "# ipython:", "#!", "# -*-")  # comments that belong to their place
Splice = tuple[int, int, str]


class Edit:
    """Statements go in and come out as pieces: source without indentation, which may have several lines."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._splices: list[Splice] = []
        self._before: dict[Statement, list[str]] = defaultdict(list)
        self._after: dict[Statement, list[str]] = defaultdict(list)
        self._removed: dict[Statement, bool] = {}
        self._gaps: dict[Statement, int] = {}

    def splice(self, start: int, end: int, code: str) -> None:
        if (start, end, code) not in self._splices:
            self._splices.append((start, end, code))

    def replace(self, node: cst.CSTNode, code: str) -> None:
        self.splice(*self.file.outer_span(node), code)

    def surround(self, node: cst.CSTNode, prefix: str, suffix: str) -> None:
        start, end = self.file.outer_span(node)
        self.splice(start, start, prefix)
        self.splice(end, end, suffix)

    def call_method(self, node: cst.BaseExpression, call: str) -> None:
        is_bare = isinstance(node, ATOMS) or bool(node.lpar)
        self.surround(node, "" if is_bare else "(", f".{call}" if is_bare else f").{call}")

    def add_argument(self, call: cst.Call, argument: str) -> None:
        end = self.file.outer_span(call.args[-1].value)[1] if call.args else self.file.span(call)[1] - 1
        is_first = not call.args and not any(s[:2] == (end, end) and s[2] != argument for s in self._splices)
        self.splice(end, end, argument if is_first else f", {argument}")

    def drop_argument(self, call: cst.Call, argument: cst.Arg) -> None:
        index = call.args.index(argument)
        start, end = self.file.span(argument)[0], self.file.outer_span(argument.value)[1]
        if index + 1 < len(call.args):
            end = self.file.span(call.args[index + 1])[0]
        elif index > 0:
            start = self.file.outer_span(call.args[index - 1].value)[1]
        else:
            start, end = self.file.span(call.whitespace_before_args)[0], self.file.span(call)[1] - 1
        self.splice(start, end, "")

    def insert_before(self, statement: Statement, *pieces: str) -> None:
        self._before[statement].extend(pieces)

    def insert_after(self, statement: Statement, *pieces: str) -> None:
        self._after[statement].extend(pieces)

    def take_all(self, statements: Iterable[Statement]) -> list[str]:
        """Neighbours keep the blank lines between them."""
        pieces, last = [], None
        for statement in statements:
            block = self.file.siblings(statement)
            if last is not None and block[: block.index(statement)][-1:] == [last] and not self._shares_line(last):
                gap = self.file.text[self._own_lines(last)[1] : self._own_lines(statement)[0]]
                self._gaps[statement] = 0 if any(mark in gap for mark in NOTEBOOK_MARKS) else len(gap)
            pieces.append(self.take(last := statement))
        return pieces

    def take(self, statement: Statement) -> str:
        """Remove a statement with its comments, and give it as a piece."""
        self._removed[statement] = True
        if self._shares_line(statement):
            return self.piece(statement)
        start, end = self._own_lines(statement)
        return _shifted(self._rendered(start, end - 1), self.file.indent(statement), "")

    def unwrap(self, statement: cst.With) -> None:
        """Put the body, with its comments, in the statement's place."""
        first, last = self.file.line_range(statement)
        body = statements(statement.body)
        start, end = self.file.offset(self.file.line_range(statement.items[-1])[1] + 1), self.file.offset(last + 1)
        text = _shifted(self.file.text[start:end], self.file.indent(body[0]), self.file.indent(statement))
        self.splice(self.file.offset(first), end, text)

    def piece(self, node: cst.CSTNode) -> str:
        """The node's source with the edits so far, without the comments around it."""
        return _shifted(self._rendered(*self.file.outer_span(node)), self.file.indent(node), "", skip_first=True)

    def block(self, header: str, pieces: list[str]) -> str:
        return "\n".join([header, *(_shifted(piece, "", self.file.module.default_indent) for piece in pieces)])

    def torch(self, name: str) -> str:
        """`torch.name` as this file spells it, with an import if it has none."""
        imports = [node for node in walk(self.file.module) if isinstance(node, cst.Import | cst.ImportFrom)]
        top = [node for node in imports if self.file.scope(node) is self.file.module]
        for alias in (alias for node in top if isinstance(node, cst.Import) for alias in node.names):
            if alias.evaluated_name == "torch" or (alias.evaluated_name.startswith("torch.") and not alias.asname):
                return f"{alias.evaluated_alias or 'torch'}.{name}"
        has_star = any(isinstance(node.names, cst.ImportStar) for node in top)
        if has_star and any("torch" in reads(call.func) for call in calls(self.file.module)):
            return f"torch.{name}"  # the file already gets it from another module
        ordinary = [node for node in top if "__future__" not in self.file.source(node)]
        mentioning = [node for node in ordinary if "torch" in self.file.source(node)]
        if ordinary:
            anchor = self.file.nest((mentioning or ordinary)[0])[-1]
            self._before[anchor] = ["import torch"]
        else:
            body = self.file.siblings(
                self.file.statement_of(next(n for n in walk(self.file.module) if isinstance(n, Statement)))
            )
            self._before[next(s for s in body if s not in top and not _is_docstring(s))].insert(0, "import torch")
        return f"torch.{name}"

    def quoted(self, code: str) -> str:
        """`code`, with the quotes that the file prefers."""
        text = re.sub(r'"""|#.*', "", self.file.text)
        return code.replace('"', "'") if text.count("'") > text.count('"') else code.replace("'", '"')

    def texts(self) -> dict[str, str]:
        touched = sorted({*self._before, *self._after, *self._removed}, key=self.file.span)
        lines = {self.file.parent(s): None for s in touched if self._shares_line(s)}
        outer = [self._rewritten_line(line) for line in lines]
        # Pieces after an inner statement come before those after the statement around it.
        for statement in sorted(touched, key=lambda s: (self.file.line_range(s)[1], -self.file.span(s)[0])):
            if not self._shares_line(statement):
                outer += self._around(statement)
        kept = [s for s in self._splices if not any(o[0] <= s[0] and s[1] <= o[1] and o[0] < o[1] for o in outer)]
        return {self.file.name: _applied(self.file.text, outer + kept)}

    def _around(self, statement: Statement) -> list[Splice]:
        indent = self.file.indent(statement)
        start, end = self._own_lines(statement)
        before, after = (
            "".join(_shifted(piece, "", indent) + "\n" for piece in pieces[statement])
            for pieces in (self._before, self._after)
        )
        if statement not in self._removed:
            return [(start, start, before), (end, end, after)]
        siblings = self.file.siblings(statement)
        if statement is siblings[0] and all(
            s in self._removed and not self._before[s] + self._after[s] for s in siblings
        ):
            before = f"{indent}pass\n"
        if not before + after and self._leaves_gap(statement, start):
            start -= len(self.file.text[: start - 1].rpartition("\n")[2]) + 1
        return [(start, end, before + after)]

    def _leaves_gap(self, statement: Statement, start: int) -> bool:
        """Would the blank line above be left next to another?"""
        block = self.file.siblings(statement)
        index = block.index(statement)
        if index == 0 or block[index - 1] in self._removed:
            return False
        *_, last = itertools.takewhile(self._removed.__contains__, block[index:])
        end = self._own_lines(last)[1]
        above, below = self.file.text[: start - 1].rpartition("\n")[2], self.file.text[end:].partition("\n")[0]
        is_refilled = any(self._before[s] + self._after[s] for s in block[index : block.index(last) + 1])
        return start > 0 and not above.strip() and not below.strip() and not is_refilled

    def _rewritten_line(self, line: cst.CSTNode) -> Splice:
        """Statements joined by semicolons, or after a colon, stay so unless a piece needs lines of its own."""
        assert isinstance(line, cst.SimpleStatementLine | cst.SimpleStatementSuite)
        pieces: list[str] = []
        for statement in line.body:
            own = [] if statement in self._removed else [self.piece(statement)]
            pieces += [*self._before[statement], *own, *self._after[statement]]
        start, end = self.file.span(line.body[0])[0], self.file.span(line.body[-1])[1]
        indent = self.file.indent(line)
        if isinstance(line, cst.SimpleStatementLine):
            above, below = self._before[line.body[0]], self._after[line.body[-1]]
            own = pieces[len(above) : len(pieces) - len(below)]
            lines = [*above, *(["; ".join(own)] if own and _fit_one_line(own) else own), *below]
            return start, end, _shifted("\n".join(lines) or "pass", "", indent, skip_first=True)
        if _fit_one_line(pieces):
            return start, end, "; ".join(pieces) or "pass"
        start = len(self.file.text[:start].rstrip(" \t"))
        return start, end, "\n" + _shifted("\n".join(pieces), "", indent + self.file.module.default_indent)

    def _shares_line(self, statement: Statement) -> bool:
        line = self.file.parent(statement)
        return isinstance(line, cst.SimpleStatementSuite) or (
            isinstance(line, cst.SimpleStatementLine) and len(line.body) > 1
        )

    def _own_lines(self, statement: Statement) -> tuple[int, int]:
        """The statement's whole lines, and the comments directly above it."""
        first, last = self.file.line_range(statement)
        holder = self.file.parent(statement) if isinstance(statement, cst.BaseSmallStatement) else statement
        for line in reversed(getattr(holder, "leading_lines", ())):
            if line.comment is None or line.comment.value.startswith(NOTEBOOK_MARKS):
                break
            first -= 1
        return self.file.offset(first) - self._gaps.get(statement, 0), self.file.offset(last + 1)

    def _rendered(self, start: int, end: int) -> str:
        inside = [(a - start, b - start, code) for a, b, code in self._splices if start <= a and b <= end]
        return _applied(self.file.text[start:end], inside)


class Edits:
    """Edits to several files."""

    def __init__(self) -> None:
        self._edits: dict[str, Edit] = {}

    def of(self, file: File) -> Edit:
        return self._edits.setdefault(file.name, Edit(file))

    def texts(self) -> dict[str, str]:
        return {name: text for edit in self._edits.values() for name, text in edit.texts().items()}


def _applied(text: str, splices: list[Splice]) -> str:
    parts, position = [], 0
    for start, end, code in sorted(splices, key=lambda splice: splice[:2]):
        parts += [text[position:start], code]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _shifted(code: str, old: str, new: str, *, skip_first: bool = False) -> str:
    lines, in_string = [], False
    for number, line in enumerate(code.split("\n")):
        stays = in_string or not line.strip() or (skip_first and number == 0)
        lines.append(line if stays else new + line.removeprefix(old))
        in_string ^= len(re.findall("'''|\"\"\"", line)) % 2 == 1
    return "\n".join(lines)


def _fit_one_line(pieces: list[str]) -> bool:
    return not any("\n" in piece or "#" in piece for piece in pieces)


def _is_docstring(statement: Statement) -> bool:
    return isinstance(statement, cst.Expr) and isinstance(statement.value, cst.BaseString)
