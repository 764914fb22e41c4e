"""Imports the project's modules one top-level statement at a time: training is skipped, and a failure is survived."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import functools
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Union, cast

from ...shims.stubs import Stub
from ..frames import lineage, project_file, source, syntax
from ..memo import remembered

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_TRAINING = frozenset({"backward", "fit", "manual_backward"})

Step = tuple[tuple[int, int], Union[CodeType, str], tuple[list[Any], ...]]
"""Where a top-level statement starts, and its code; or the code of an `if`'s test, and the steps of its branches."""


class RealLoader:
    def __init__(self) -> None:
        self.failures: dict[str, str] = {}
        """Why a top-level name is not defined."""
        self._modules: dict[str, ModuleType] = {}
        self._retries: list[tuple[ast.stmt, ModuleType, str]] = []
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and spec.origin.endswith(".py") and project_file(spec.origin):
            spec.loader = _StatementLoader(name, spec.origin, self)
        return spec

    def module(self, file: str) -> ModuleType:
        if file not in self._modules:
            self._import(file)
            # What a circular import could not have, it may have now.
            retries, self._retries = self._retries, []
            for retry in retries:
                self._attempt(*retry)
            self._retries.clear()
        return self._modules[file]

    def modules(self) -> list[ModuleType]:
        return list(self._modules.values())

    def files(self) -> list[str]:
        return list(self._modules)

    def find(self, file: str, qualified: str) -> Any:
        first = qualified.partition(".")[0]
        if first not in vars(self.module(file)):
            raise ImportError(f"{first} could not be defined: {self.failures.get(first, 'it is conditional')}")
        return functools.reduce(getattr, qualified.split("."), self.module(file))

    def _import(self, file: str) -> None:
        root = Path.cwd()
        path = root / file
        base = path.parent
        while base != root and (base / "__init__.py").exists():
            base = base.parent
        levels = remembered(_import_levels, file, source(file))
        while base != root and len(path.relative_to(base).parts) <= max(levels, default=0):
            base = base.parent
        # Last on the path, so that a project's `types.py` or `logging.py` shadows nothing.
        for folder in (base, *path.parents):
            if str(folder) not in sys.path and (folder == root or root in folder.parents):
                sys.path.append(str(folder))
        parts = path.relative_to(base).with_suffix("").parts
        name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
        climbs_out = len(parts) <= max(levels, default=0)
        if climbs_out:
            package = sys.modules.setdefault("_project", ModuleType("_project"))
            package.__path__ = [str(root)]
            name = f"_project.{name}".rstrip(".")
        if path.suffix == ".py" and all(part.isidentifier() for part in parts):
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        if file not in self._modules:
            self._import_by_path(path, f"{name.rpartition('.')[0]}._unit_{len(self._modules)}".lstrip("."))

    def _import_by_path(self, path: Path, name: str) -> None:
        """For a notebook, and for a file whose name is no identifier or is taken."""
        loader = _StatementLoader(name, str(path), self)
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])

    def execute(self, module: ModuleType) -> None:
        file = project_file(str(module.__file__))
        self._modules.setdefault(file, module)
        self._run(remembered(_compiled, file, str(module.__file__), source(file)), module, file)

    def _run(self, steps: list[Step], module: ModuleType, file: str) -> None:
        for position, code, branches in steps:
            if branches:
                branch: list[Step] = []
                with contextlib.suppress(Exception):
                    branch = [] if isinstance(code, str) else branches[not eval(code, vars(module))]
                self._run(branch, module, file)
            elif error := _error_of(code, module):
                nodes = (node for node in lineage(file, position[0]) if (node.lineno, node.col_offset) == position)
                statement = next(nodes)
                self.failures.update(dict.fromkeys(_bound(statement), error))
                self._recover(statement, module, file)

    def _attempt(self, statement: ast.stmt, module: ModuleType, file: str) -> bool:
        error = _error_of(_code_of(statement, file, str(module.__file__)), module)
        self.failures.update(dict.fromkeys(_bound(statement) if error else (), error))
        return not error

    def _recover(self, statement: ast.stmt, module: ModuleType, file: str) -> None:
        if isinstance(statement, _IMPORTS):
            for alias in statement.names:
                single = _with(statement, names=[alias])
                if len(statement.names) == 1 or not self._attempt(single, module, file):
                    self._retries.append((single, module, file))
                    for name in _bound(single):
                        vars(module).setdefault(name, Stub(name))
        elif isinstance(statement, ast.ClassDef) and statement.decorator_list:
            self._attempt(_with(statement, decorator_list=[]), module, file)  # A registry may refuse it.


def _import_levels(file: str, text: str) -> list[int]:
    return [node.level for node in ast.walk(syntax(file)) if isinstance(node, ast.ImportFrom)]


def _compiled(file: str, path: str, text: str) -> list[Step]:
    """`text` is that of the file, and tells its versions apart."""
    wanted = _SetUp(syntax(file), notebook=not file.endswith(".py"))

    def steps(body: list[ast.stmt]) -> list[Step]:
        found: list[Step] = []
        for node in body:
            if isinstance(node, ast.If):
                found.append(((0, 0), _code_of(node.test, file, path), (steps(node.body), steps(node.orelse))))
            elif wanted.includes(node):
                found.append(((node.lineno, node.col_offset), _code_of(node, file, path), ()))
        return found

    return steps(syntax(file).body)


def _code_of(node: ast.stmt | ast.expr, file: str, path: str) -> CodeType | str:
    """Or else why there is none."""
    try:
        if isinstance(node, ast.expr):
            return compile(ast.Expression(node), path, "eval", dont_inherit=True)
        return cast(CodeType, compile(ast.Module([node], []), path, "exec", _futures(file), dont_inherit=True))
    except Exception as error:
        return f"{type(error).__name__}: {error}"


@functools.cache
def _futures(file: str) -> int:
    futures = [node for node in syntax(file).body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    return sum({getattr(__future__, alias.name).compiler_flag for node in futures for alias in node.names})


def _error_of(code: CodeType | str, module: ModuleType) -> str:
    """Runs it. Empty if all went well."""
    if isinstance(code, str):
        return code
    try:
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {error}"
    return ""


class _StatementLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, loader: RealLoader) -> None:
        super().__init__(name, path)
        self._loader = loader

    def exec_module(self, module: ModuleType) -> None:
        self._loader.execute(module)


class _SetUp:
    """The top-level statements worth running: in a script, only those that its definitions depend on."""

    def __init__(self, tree: ast.Module, *, notebook: bool) -> None:
        definitions = [node for node in tree.body if isinstance(node, _DEFINITIONS)]
        others = [node for node in tree.body if not isinstance(node, _DEFINITIONS + _IMPORTS) and not _is_main(node)]
        self._training = set(_TRAINING)
        if any(_called(node) for node in others):
            calls = {node.name: _called(node) for node in definitions if not isinstance(node, ast.ClassDef)}
            while more := {name for name in calls if calls[name] & self._training} - self._training:
                self._training |= more
        self._script = notebook or any(_called(node) & (self._training | {"main"}) for node in others)
        self._needed = {"sys"}
        if self._script:
            self._needed.update(*(_free(node) for node in definitions if node.name not in self._training))
            for node in reversed(others):
                if _touched(node) & self._needed:
                    self._needed |= _free(node)

    def includes(self, statement: ast.stmt) -> bool:
        if isinstance(statement, _DEFINITIONS + _IMPORTS):
            return True
        called = _called(statement)
        if called & self._training:
            return False
        if not self._script or any(isinstance(node, _IMPORTS) for node in ast.walk(statement)):
            return True
        if isinstance(statement, (ast.For, ast.While)):
            return False
        return not called or bool(_touched(statement) & self._needed)


def _is_main(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _free(statement.test)


def _called(node: ast.AST) -> set[str]:
    callees = (part.func for part in ast.walk(node) if isinstance(part, ast.Call))
    return {getattr(callee, "id", None) or getattr(callee, "attr", "") for callee in callees}


def _free(node: ast.AST) -> set[str]:
    """The globals that a statement reads."""
    if isinstance(node, ast.ClassDef):
        return set().union(*map(_free, (*node.bases, *node.decorator_list, *node.body)))
    parts = list(ast.walk(node))
    loaded = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)}
    if not isinstance(node, _DEFINITIONS):
        return loaded
    return loaded - _stored(node) - {part.arg for part in parts if isinstance(part, ast.arg)}


def _stored(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def _touched(statement: ast.stmt) -> set[str]:
    """The globals that a statement binds or, like `parser.add_argument(...)` and `config.width = 4`, sets up."""
    target: Any = statement.targets[0] if isinstance(statement, ast.Assign) else None
    if isinstance(statement, ast.Expr) and isinstance(getattr(statement.value, "func", None), ast.Attribute):
        target = statement.value.func  # type: ignore[attr-defined]
    while isinstance(target, (ast.Attribute, ast.Subscript)):
        target = target.value
    return _stored(statement) | ({target.id} - {"torch", "os"} if isinstance(target, ast.Name) else set())


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names} - {"*"}
    return {statement.name} if isinstance(statement, _DEFINITIONS) else _stored(statement)


def _with(statement: ast.stmt, **fields: object) -> ast.stmt:
    changed = copy.copy(statement)
    vars(changed).update(fields)
    return changed
