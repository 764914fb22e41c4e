"""Imports for stand-ins: the project's own files are transformed and run, and everything else is unknown."""

from __future__ import annotations

import ast
import functools
import importlib.util
import re
import tokenize
from collections.abc import Collection
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .. import frames
from ..memo import remembered
from . import overruling, runtime, standard, world
from .transform import RUNTIME, Transformer
from .value import setting

_NEVER_THE_PROJECTS = frozenset(["torch", "numpy", "os", "sys", "time", "logging", "json"])


class Sources:
    """The project's files, each compiled once with its real path and positions."""

    def __init__(self, functions: Collection[str] | None, watched: Collection[tuple[str, int]] = ()) -> None:
        self.root = Path(frames.root())
        self.functions = None if functions is None else frozenset(functions)
        self.watched = watched
        self.tests: dict[tuple[str, int], str] = {}
        self._compiled: dict[Path, tuple[CodeType, set[str]]] = {}

    def compile(self, path: Path) -> tuple[CodeType, set[str]]:
        """The code, and the names that it calls as `self.name(...)`."""
        if path not in self._compiled:
            name = path.relative_to(self.root).as_posix()
            own = None if self.functions is None else sorted(it for it in self.functions if it.startswith(name))
            watched = sorted({line for file, line in self.watched if file == name})
            code, called, tests = remembered(_transformed, name, str(path), _read(path), own, watched)
            self.tests.update({(name, line): key for line, key in tests.items()})
            self._compiled[path] = code, called
        return self._compiled[path]

    def changes(self, name: str) -> bool:
        """Whether the value of this name changes in the course of a run."""
        files = (path for path in self._compiled if name in _read(path))
        return name in overruling.CLOCKS or any(name in _changing(path) for path in files)


def _transformed(
    name: str, path: str, text: str, functions: list[str] | None, watched: list[int]
) -> tuple[CodeType, set[str], dict[int, str]]:
    transformer = Transformer(name, text, functions, watched)
    code = compile(transformer.visit(ast.parse(text, path)), path, "exec", dont_inherit=True)
    return code, set(re.findall(r"self\.(\w+)(?:\.forward)?\(", text)), transformer.tests


@functools.cache
def _changing(path: Path) -> set[str]:
    return remembered(overruling.changing, _read(path))


@functools.cache
def _read(path: Path) -> str:
    with tokenize.open(path) as file:
        return file.read()


class _ProjectModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.__loader__.member(self, name)  # type: ignore[union-attr]


class ShapelessLoader:
    def __init__(self, sources: Sources, entry: str) -> None:
        self.sources = sources
        self.entry = sources.root / entry
        self.modules: dict[Path, Any] = {}
        self.outside: dict[str, Any] = {}
        self.builtins = {**standard.make_builtins(), "__import__": self._import, RUNTIME: runtime}

    def run_as_script(self) -> None:
        self._load(self.entry, "__main__")

    def module(self, file: str) -> Any:
        """The packages that it imports from come first, since they may well import from it."""
        path = self.sources.root / file
        for package in _own_packages(self.sources.root, path):
            self._load(package, package.name)
        return self._load(path, path.stem)

    def _load(self, path: Path, name: str) -> Any:
        """`path` is a file, or a package's folder."""
        if path not in self.modules:
            module = self.modules[path] = _ProjectModule(name)
            file, folder, exists = _file_of(path)
            package = name.rpartition(".")[0] if file == path else name
            vars(module).update(
                __package__=package,
                __path__=[folder],
                __file__=str(file),
                __builtins__=self.builtins,
                __loader__=self,
            )
            if exists:
                try:
                    code, called = self.sources.compile(file)
                except (SyntaxError, UnicodeError):
                    if path == self.entry:
                        raise
                    world.current().assume(f"{file.name} cannot be compiled, so what it defines is unknown")
                    return module
                world.current().called_attributes |= called
                world.current().loaded.add(frames.project_file(str(file)))
                world.current().counts["calls"] += len(code.co_names)
                exec(code, vars(module))
        return self.modules[path]

    def member(self, module: ModuleType, name: str) -> Any:
        """A name that a module of the project does not define: a submodule, or else an unknown."""
        file = Path(module.__file__ or "")
        path = _find(file.parent, name) if file.name == "__init__.py" else None
        qualified = f"{module.__name__}.{name}"
        found = vars(module)[name] = self._load(path, qualified) if path else setting(qualified, imported=True)
        return found

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        here = _folder_of((globals or {}).get("__file__") or str(self.entry))
        parts = name.split(".") if name else []
        if level:
            folder = here if level == 1 else here.parents[level - 2]
            inside = _is_within(self.sources.root, folder)
            top = self._load(folder, folder.name) if inside else setting(folder.name, imported=True)
        else:
            first = parts.pop(0)
            path = _search(self.sources.root, self.entry, here, first, "".join(parts[:1]))
            top = self._load(path, first) if path else self._outside(first)
        module = top
        for part in parts:
            module = self._submodule(module, part)
        if fromlist and "*" in fromlist and not isinstance(module, ModuleType):
            return _all_names(module, name)
        return module if fromlist or level else top

    def _import_module(self, name: Any, package: Any = None) -> Any:
        if not isinstance(name, str):
            return setting(f"module {name!r}", imported=True)
        absolute = importlib.util.resolve_name(name, package) if name.startswith(".") else name
        return self._import(absolute, fromlist=("__name__",))

    def _submodule(self, package: Any, name: str) -> Any:
        if not isinstance(package, _ProjectModule):
            return getattr(package, name)
        path = _find(_folder_of(package.__file__ or ""), name)
        if path is None:
            return getattr(package, name)
        module = self._load(path, f"{package.__name__}.{name}")
        vars(package).setdefault(name, module)
        return module

    def _outside(self, name: str) -> Any:
        if name not in self.outside:
            known = standard.module(name)
            self.outside[name] = setting(name, imported=True) if known is None else known
            if name == "importlib":
                self.outside[name].import_module = self._import_module
        return self.outside[name]


@functools.cache
def _search(root: Path, entry: Path, here: Path, name: str, inner: str) -> Path | None:
    """Looks where a script would, and then where its changes to `sys.path` usually point."""
    if name in _NEVER_THE_PROJECTS or standard.module(name) is not None:
        return None
    above = [folder for start in (entry.parent, here) for folder in (start, *start.parents)]
    folders = [folder for folder in above if _is_within(root, folder)]
    for folder in [*folders, root / "src", root / "lib"]:
        path = _find(folder, name)
        if path and (not inner or (path.is_dir() and _find(path, inner))):
            return path
    return root if (root / "__init__.py").is_file() and inner and _find(root, inner) else None


@functools.cache
def _is_within(root: Path, folder: Path) -> bool:
    return folder == root or root in folder.parents


@functools.cache
def _own_packages(root: Path, path: Path) -> list[Path]:
    named = set(re.findall(r"^(?:from|import) +(\.+|\w+)", _read(path), re.MULTILINE))
    around = [folder for folder in path.parents if root in folder.parents and (folder / "__init__.py").is_file()]
    return [folder for up, folder in enumerate(around, 1) if named & {folder.name, "." * up}][::-1]


@functools.cache
def _file_of(path: Path) -> tuple[Path, str, bool]:
    """A module's source, the folder of that, and whether it exists."""
    file = path / "__init__.py" if path.is_dir() else path
    return file, str(file.parent), file.is_file()


@functools.cache
def _folder_of(file: str) -> Path:
    return Path(file).parent


@functools.cache
def _find(folder: Path, name: str) -> Path | None:
    package, file = folder / name, folder / f"{name}.py"
    if (package / "__init__.py").is_file():
        return package
    if file.is_file():
        return file
    return package if package.is_dir() and (any(package.glob("*.py")) or any(package.glob("*/*.py"))) else None


def _all_names(module: Any, name: str) -> ModuleType:
    """What `from name import *` binds, as far as that can be known."""
    exported = ModuleType(name)
    if name.partition(".")[0] in ("torch", "math", "random"):
        public = [key for key in dir(importlib.import_module(name)) if not key.startswith("_")]
        vars(exported).update({key: getattr(module, key, None) for key in public})
    return exported
