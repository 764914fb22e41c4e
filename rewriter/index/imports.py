"""Which of the project's files an import names."""

from __future__ import annotations

import ast
import functools
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator

from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.files.syntax import shared_tree, walk

# Their meaning comes from the tables, even when their own source is what is checked.
ALWAYS_FOREIGN = frozenset({"torch", "numpy"})
_IMPORT = re.compile(r"^[ \t]*(?:from|import)\s(?:[^(\n]*\([^)]*\)|.*)", re.MULTILINE)


@functools.lru_cache(maxsize=4096)
def imported_words(text: str) -> frozenset[str]:
    """Without parsing. A file may import another, however `sys.path` is set, only if its `module_name` is here."""
    return frozenset(re.findall(r"\w+", " ".join(_IMPORT.findall(text))))


def module_name(file: str) -> str:
    return posixpath.basename(posixpath.splitext(file)[0].removesuffix("__init__").rstrip("/"))


class Imports:
    """A path is a module's file without `.py`, or a package's folder."""

    def __init__(self, files: Iterable[str], root_name: str) -> None:
        self._root_name = root_name
        self.files = {
            name.removesuffix(".py").removesuffix("__init__").rstrip("/"): name
            for name in files
            if name.endswith(".py")
        }
        self._paths = set(self.files)
        for path in self.files:
            while (path := posixpath.dirname(path)) and path not in self._paths:
                self._paths.add(path)
        self._by_last_part: dict[str, list[str]] = {}
        for path in sorted(self._paths):
            self._by_last_part.setdefault(posixpath.basename(path), []).append(path)

    def child(self, path: str, name: str) -> str | None:
        child = posixpath.join(path, name)
        return child if child in self._paths else None

    def resolve(self, importer: str, dotted: str, level: int = 0) -> str | None:
        """The path of the module or package that `importer` means, if the project has it."""
        folder = posixpath.dirname(importer)
        tail = dotted.replace(".", "/")
        if level:
            for _ in range(level - 1):
                folder = posixpath.dirname(folder)
            return self.child(folder, tail) if tail else folder
        top, _, below = tail.partition("/")
        if top in ALWAYS_FOREIGN:
            return None
        if top == self._root_name and "" in self.files and (below in self._paths):
            return below
        # Any folder above may be on `sys.path`. A package's own folder is not, unless it also holds scripts.
        standard = top in sys.stdlib_module_names
        while True:
            found = self.child(folder, tail)
            if found and self.files.get(found) != importer and not (standard and folder in self.files):
                return found
            if not folder:
                break
            folder = posixpath.dirname(folder)
        elsewhere = [
            path
            for path in self._by_last_part.get(posixpath.basename(tail), ())
            if path.endswith("/" + tail) and path[: -len(tail) - 1] not in self.files
        ]
        return elsewhere[0] if len(elsewhere) == 1 and not standard else None

    def named_by(self, importer: str, statements: Iterable[ast.AST]) -> Iterator[str]:
        """The path that each name of these imports comes from."""
        for statement in statements:
            if isinstance(statement, ast.Import):
                found = (self.resolve(importer, alias.name) for alias in statement.names)
                yield from (path for path in found if path is not None)
            elif isinstance(statement, ast.ImportFrom):
                path = self.resolve(importer, statement.module or "", statement.level)
                yield from () if path is None else (self.child(path, alias.name) or path for alias in statement.names)

    def run_by(self, importer: str, tree: ast.Module) -> set[str]:
        """The files that the tree's imports may run, with the packages around them."""
        paths = [path.split("/") for path in self.named_by(importer, walk(tree))]
        around = ("/".join(parts[: depth + 1]) for parts in paths for depth in range(len(parts)))
        return {self.files[path] for path in around if path in self.files}


class ImportGraph:
    """Parses a file only when something leads to it."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._resolver = Imports(project.files, project.root.name)
        self._trees: dict[str, ast.Module | None] = {}
        self._imports: dict[str, set[str]] = {}

    def tree(self, name: str) -> ast.Module | None:
        if name not in self._trees:
            try:
                self._trees[name] = shared_tree(name, self.project.text_or_nothing(name))
            except RewriterError:
                self._trees[name] = None
        return self._trees[name]

    def closure(self, name: str) -> set[str]:
        """The file, and every other that it may import."""
        found, pending = set[str](), [name]
        while pending:
            file = pending.pop()
            if file not in found:
                found.add(file)
                if file not in self._imports:
                    tree = self.tree(file)
                    self._imports[file] = self._resolver.run_by(file, tree) if tree else set()
                pending += self._imports[file]
        return found
