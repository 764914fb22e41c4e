"""A run shows one choice of options. Under another, what an edit detaches or copies may be no tensor, or not exist.

Where the source shows that, the edit of any codemod gets a test for it, so that those options work as before.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from codemods.interface.codemod import Candidate
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File
from rewriter.files import lines
from rewriter.files.syntax import walk
from rewriter.index.definitions import last_name, names_in
from rewriter.index.facts import ProjectIndex
from rewriter.index.kinds import UNBOUND, Variable, mentions, tests_around
from rewriter.verifier.revision import ProgramRevision

_OF_A_TENSOR = ("detach", "clone")
_OF_EACH_CHOICE = ("step", "zero_grad", "clear")
_REBUILT: dict[type, str] = {ast.ListComp: "list", ast.DictComp: "dict"}
Splice = tuple[ast.stmt | ast.expr, str]


class _NoTest(Exception):
    """None can be written for this place."""


def guarded(candidate: Candidate, code: Code, before: ProgramRevision) -> Candidate | None:
    facts = before.edited(candidate.texts).facts
    texts = dict(candidate.texts)
    for file, text in candidate.texts.items():
        if file in facts.index.trees:
            try:
                splices = list(_Guards(facts, code.file(file), text).splices())
            except _NoTest as reason:
                code.declined.append(str(reason))
                return None
            for node, new in sorted(splices, key=lambda it: (it[0].lineno, it[0].col_offset), reverse=True):
                texts[file] = _spliced(texts[file], node, new)
    return replace(candidate, texts=texts)


class _Guards:
    def __init__(self, facts: ProjectIndex, old: File, new: str) -> None:
        self._facts, self._tree, self._text = facts, facts.index.trees[old.name], new
        self._edit = Edit(old)
        self._rows = new.split("\n")
        changes = lines.changes(old.lines, self._rows)
        self._changed = {index + 1 for change in changes for index in change.new}
        self._old = "\n".join(old.lines[index] for change in changes for index in change.old)

    def splices(self) -> Iterator[Splice]:
        for statement in walk(self._tree):
            if not isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return):
                continue
            if self._changed.isdisjoint(range(statement.lineno, (statement.end_lineno or 0) + 1)):
                continue
            calls = [node for node in walk(statement) if isinstance(node, ast.Call) and self._is_new(node)]
            if subject := self._subject(statement, calls):
                yield from self._before(statement, subject)
            else:
                yield from (splice for call in calls for splice in self._within(call))

    def _source(self, node: ast.stmt | ast.expr) -> str:
        return ast.get_source_segment(self._text, node) or ""

    def _is_new(self, call: ast.Call) -> bool:
        is_method = isinstance(call.func, ast.Attribute) and not call.args and not call.keywords
        is_wanted = last_name(call) in _OF_A_TENSOR or isinstance(self._facts.index.parent(call), ast.Expr)
        return is_method and is_wanted and self._source(call) not in self._old

    def _subject(self, statement: ast.stmt, calls: list[ast.Call]) -> Variable | None:
        """The `x` of a new `x = x.detach()`, also where it holds several tensors; the `x.reset` of `x.reset()`."""
        match statement:
            case ast.Assign([target], value) if calls:
                uses = (it for it in walk(value) if isinstance(it, Variable) and ast.unparse(it) == ast.unparse(target))
                is_new = not re.search(rf"{re.escape(ast.unparse(target))}\s*[-+*/]?=(?!=)", self._old)
                return next(uses, None) if is_new else None
            case ast.Expr(ast.Call(ast.Attribute() as method) as call) if call in calls:
                return method
        return None

    def _within(self, call: ast.Call) -> Iterator[Splice]:
        match call.func:
            case ast.Attribute(ast.Name() | ast.Attribute() as tensor, method) if (
                method in _OF_A_TENSOR and self._facts.kinds.of(tensor) - {UNBOUND}
            ):
                name = self._source(tensor)
                either = f"{self._source(call)} if hasattr({name}, {self._quoted(method)}) else {name}"
                is_alone = isinstance(self._facts.index.parent(call), ast.Call | ast.keyword | ast.stmt)
                yield call, either if is_alone else f"({either})"

    def _before(self, statement: ast.stmt, subject: Variable) -> Iterator[Splice]:
        tests = [*self._for_the_way(statement, subject), *self._for_the_value(statement, subject)]
        row = self._rows[statement.lineno - 1]
        margin = row[: len(row) - len(row.lstrip())]
        if tests and not row.strip().startswith(self._source(statement)):
            raise _NoTest("its new statement needs a test, and has no line to itself")
        if tests:
            step = self._edit.file.module.default_indent
            yield statement, f"if {' and '.join(dict.fromkeys(tests))}:\n{margin}{step}{self._source(statement)}"

    def _for_the_way(self, statement: ast.stmt, node: ast.expr) -> Iterator[str]:
        """That each part of `a.b["c"]` is there."""
        kinds = self._facts.kinds
        if isinstance(node, ast.Attribute | ast.Subscript):
            yield from self._for_the_way(statement, node.value)
        is_unset = isinstance(node, Variable) and UNBOUND in kinds.of(node)
        match node:
            case ast.Name() if is_unset:
                yield self._is_bound(statement, node)
            case ast.Subscript(owner, ast.Constant(str()) as key) if is_unset:
                yield f"{self._source(key)} in {self._source(owner)}"
            case ast.Attribute(owner, name) if is_unset or (name not in _OF_EACH_CHOICE and kinds.may_lack(node)):
                yield f"hasattr({self._source(owner)}, {self._quoted(name)})"

    def _for_the_value(self, statement: ast.stmt, subject: Variable) -> Iterator[str]:
        if not isinstance(statement, ast.Assign):
            return
        kinds, name = self._facts.kinds.of(subject), self._source(subject)
        method = last_name(statement.value)
        container = _REBUILT.get(type(statement.value)) or {"tuple": "tuple", "_make": "tuple"}.get(method)
        if container and kinds - {UNBOUND, container}:
            yield f"isinstance({name}, {container})"
        elif method in _OF_A_TENSOR and kinds - {UNBOUND}:
            yield f"hasattr({name}, {self._quoted(method)})"

    def _is_bound(self, statement: ast.stmt, variable: ast.Name) -> str:
        """The test under which it was last assigned, if that still has the same outcome."""
        index, scope = self._facts.index, self._facts.scopes.of(statement)
        stores = [it for it in walk(scope) if isinstance(it, Variable) and isinstance(it.ctx, ast.Store)]
        own = [it for it in stores if mentions(it, variable.id) and it.lineno < statement.lineno]
        for last in sorted(own, key=lambda it: it.lineno)[-1:]:
            shared = {test for test, _ in tests_around(statement, index.ancestors(statement))}
            match [each for each in tests_around(last, index.ancestors(last)) if each[0] not in shared]:
                case [(test, True)] if not any(isinstance(it, ast.Call | ast.BoolOp) for it in walk(test)):
                    since = {last_name(it) for it in stores if test.lineno <= it.lineno <= statement.lineno}
                    if since.isdisjoint(names_in(test)) and test.lineno == test.end_lineno:
                        return self._source(test)
        raise _NoTest(f"`{variable.id}` may not be set where it would be detached")

    def _quoted(self, word: str) -> str:
        return self._edit.quoted(repr(word))


def _spliced(text: str, node: ast.stmt | ast.expr, new: str) -> str:
    rows = text.encode().split(b"\n")
    first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
    rows[first : last + 1] = [rows[first][: node.col_offset] + new.encode() + rows[last][node.end_col_offset :]]
    return b"\n".join(rows).decode()
