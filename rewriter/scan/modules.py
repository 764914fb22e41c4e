"""The project's files as syntax trees."""

from __future__ import annotations

import ast
import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache

from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.files.syntax import parse
from rewriter.index.imports import Imports
from rewriter.tables.naming import Rule

# A tree takes some 30 times the memory of its text.
MOST_CHARACTERS_KEPT = 4_000_000
MOST_TEXTS_KEPT = 200

MOST_IMPORTS = 40
"""A file that imports more of the project than this is a catalogue, and is not searched through."""


class SourceModule:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self.tree = parse(name, text)
        self.mentions_torch = "torch" in text or "import *" in text
        self.may_yield = "yield" in text
        self.imported: list[str] | None = None
        self._matches: dict[tuple[ast.AST, object], bool] = {}

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def segment(self, node: ast.stmt | ast.expr) -> str:
        """The lines that `node` spans: searching them is far cheaper than walking its tree."""
        return "\n".join(self.lines[node.lineno - 1 : node.end_lineno])

    def matches(self, node: ast.stmt | ast.expr, pattern: re.Pattern[str] | Rule) -> bool:
        key = node, id(pattern)  # a pattern's own hash is worked out anew from its whole code
        found = self._matches.get(key)
        if found is None:
            found = self._matches[key] = bool(pattern.search(self.segment(node)))
        return found

    @cached_property
    def statements(self) -> list[ast.stmt]:
        return list(flattened(self.tree.body))

    @cached_property
    def bindings(self) -> dict[str, ast.stmt]:
        """The top-level statement that gives each name its value."""
        found: dict[str, ast.stmt] = {}
        for statement in self.statements:
            if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                found[statement.name] = statement
            elif isinstance(statement, (ast.Import, ast.ImportFrom)):
                for alias in statement.names:
                    found.setdefault(alias.asname or alias.name.partition(".")[0], statement)
            elif isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
                for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                    for name in target.elts if isinstance(target, ast.Tuple) else [target]:
                        if isinstance(name, ast.Name):
                            found.setdefault(name.id, statement)
        return found

    @cached_property
    def star_imports(self) -> list[ast.ImportFrom]:
        return [s for s in self.statements if isinstance(s, ast.ImportFrom) and s.names[0].name == "*"]


def flattened(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a block, with those under `if`, `try` and `with`."""
    pending = list(reversed(body))
    while pending:
        statement = pending.pop()
        if isinstance(statement, (ast.If, ast.Try)):
            pending += reversed(statement.body + statement.orelse)
        elif isinstance(statement, ast.With):
            pending += reversed(statement.body)
        else:
            yield statement


class Library:
    """Parses files on demand, keeps the latest, and notes which were read so that the cache knows."""

    def __init__(self, project: Project) -> None:
        self.read: set[str] = set()
        self.partly_read: dict[str, str | None] = {}
        self._project = project
        self._modules: OrderedDict[str, SourceModule] = OrderedDict()
        self._unusable: dict[str, str] = {}
        self._kept = 0
        self.paths = Imports(project.files, project.root.name)
        self._files = self.paths.files
        self._read = lru_cache(MOST_TEXTS_KEPT)(self._from_disk)
        self.resolve = cache(self.paths.resolve)

    def text(self, name: str) -> str:
        self.read.add(name)
        # Not `project.source`, which would keep every file of a large tree in memory.
        return self._modules[name].text if name in self._modules else self._read(name)

    def _from_disk(self, name: str) -> str:
        source = self._project.read(name)
        self.partly_read[name] = source.problem
        return source.text

    def module(self, name: str) -> SourceModule:
        """Raises `RewriterError`, naming the cause, if the file cannot be used."""
        self.read.add(name)
        if name in self._modules:
            self._modules.move_to_end(name)
            return self._modules[name]
        if name in self._unusable:
            raise RewriterError(self._unusable[name])
        try:
            module = self._modules[name] = SourceModule(name, self.text(name))
        except RewriterError as error:
            self._unusable[name] = str(error)
            raise
        self._kept += len(module.text)
        while self._kept > MOST_CHARACTERS_KEPT and len(self._modules) > 1:
            self._kept -= len(self._modules.popitem(last=False)[1].text)
        return module

    def file_at(self, path: str) -> str | None:
        return self._files.get(path)

    def module_at(self, path: str) -> SourceModule | None:
        try:
            return self.module(self._files[path]) if path in self._files else None
        except RewriterError:
            return None

    def may_define(self, path: str, name: str) -> bool:
        """A test on the text, which spares parsing most of the files behind a star import."""
        try:
            text = self.text(self._files[path]) if path in self._files else ""
        except RewriterError:
            return False
        return name in text or "import *" in text

    def imports(self, module: SourceModule) -> list[str]:
        """The project's files that `module` imports at its top level."""
        if module.imported is None:
            paths = self.paths.named_by(module.name, module.statements)
            module.imported = list(dict.fromkeys(self._files[path] for path in paths if path in self._files))
        return module.imported if len(module.imported) <= MOST_IMPORTS else []
