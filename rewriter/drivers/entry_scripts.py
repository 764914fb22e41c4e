"""The `program` driver without configuration: scripts and tests in the tree that reach a backward."""

from __future__ import annotations

import ast
import functools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from rewriter.files.project import Project
from rewriter.files.syntax import walk
from rewriter.index.imports import ImportGraph
from rewriter.protocol.driver import Driver
from rewriter.protocol.request import Program
from rewriter.tables import naming

TRAINS = re.compile(r"backward\s*\(|autograd\.grad\s*\(|autograd import .*\bgrad\b|(?s:Trainer\b.*\.(fit|train)\s*\()")
PYTEST_OPTIONS = ("-xq", "--assert=plain", "-pno:cacheprovider", "-oaddopts=", "-opythonpath=. src")
"""In one process, with none of the plugins that the project's options ask for, and on the source in the tree."""
NEVER_ENTRIES = {"setup.py", "conftest.py", "__init__.py", "conf.py", "noxfile.py"}


@dataclass(frozen=True)
class EntryScript:
    name: str
    driver: Driver
    imports: frozenset[str]
    """Itself, and every project file that it may import."""
    packages: tuple[str, ...]
    """The outside packages that it imports before it does anything."""


def entry_scripts(project: Project) -> list[EntryScript]:
    files = _Files(project)
    found = []
    for name in project.files:
        tests = files.tests(name)
        if tests or (PurePosixPath(name).name not in NEVER_ENTRIES and files.acts(name)):
            closure = files.closure(name)
            if closure & project.targets and any(TRAINS.search(project.text_or_nothing(file)) for file in closure):
                driver = tests or files.driver(name)
                # Before a test or a module, a `conftest.py` or an `__init__.py` runs.
                packages = tuple(files.first_packages(name)) if driver.program.kind == "script" else ()
                found.append(EntryScript(name, driver, frozenset(closure), packages))
    imported = {name for script in found for name in script.imports - {script.name}}
    return [
        script for script in found if script.name not in imported or "__main__" in project.text_or_nothing(script.name)
    ]


def from_root(driver: Driver) -> Driver | None:
    """A script in a subfolder may expect to be started from the top."""
    return replace(driver, program=replace(driver.program, cwd=".")) if driver.program.cwd != "." else None


def is_in_project(project: Project, package: str) -> bool:
    return package in _path_parts(tuple(project.files))


@functools.lru_cache(maxsize=1)
def _path_parts(files: tuple[str, ...]) -> set[str]:
    return {part for name in files for part in PurePosixPath(name).with_suffix("").parts}


class _Files(ImportGraph):
    def acts(self, name: str) -> bool:
        """Does running the file do more than define things?"""
        tree = self.tree(name)
        defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)} if tree else ()
        for node in tree.body if tree else ():
            if isinstance(node, ast.For | ast.While | ast.With):
                return True
            if isinstance(node, ast.If) and "__main__" in ast.dump(node.test):
                return True
            if not isinstance(node, ast.FunctionDef | ast.ClassDef):
                for call in (inner for inner in walk(node) if isinstance(inner, ast.Call)):
                    called = getattr(call.func, "id", None) or getattr(call.func, "attr", "")
                    started = (getattr(each.value, "id", "") for each in call.keywords if each.arg == "target")
                    if (
                        called in defined
                        or any(name in defined for name in started)
                        or naming.STARTS_TRAINING.search(called)
                    ):
                        return True
        return False

    def first_packages(self, name: str) -> Iterator[str]:
        """Up to any other statement, or an import of the project's own: either may train, or extend the path."""
        tree = self.tree(name)
        for node in tree.body if tree else ():
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    package = (getattr(node, "module", alias.name) or "").partition(".")[0]
                    if getattr(node, "level", 0) or is_in_project(self.project, package):
                        return
                    yield package
            elif not (isinstance(node, ast.Expr | ast.Assign) and isinstance(node.value, ast.Constant)):
                return

    def tests(self, name: str) -> Driver | None:
        """Runs those of a file's tests that have a backward, unless they may be meant to fail."""
        is_test = naming.TEST_FILE.fullmatch(PurePosixPath(name).name)
        tree = self.tree(name) if is_test and TRAINS.search(self.project.text_or_nothing(name)) else None
        functions = [(it.name, ast.unparse(it)) for it in walk(tree) if isinstance(it, ast.FunctionDef)] if tree else []
        helpers = (rf"(?<!def )\b{function}\(" for function, text in functions if TRAINS.search(text))
        leads = re.compile("|".join([TRAINS.pattern, *helpers]))
        chosen = {
            function
            for function, text in functions
            if function.startswith("test") and leads.search(text) and not naming.EXPECTS_AN_ERROR.search(text)
        }
        arguments = (name, "-k", " or ".join(sorted(chosen)), *PYTEST_OPTIONS)
        program = Program("module", "pytest", arguments, accommodate=True)
        return Driver("program", f"pytest {shlex.quote(self.project.display(name))}", program) if chosen else None

    def driver(self, name: str) -> Driver:
        path, tree = PurePosixPath(name), self.tree(name)
        if tree and any(isinstance(node, ast.ImportFrom) and node.level for node in tree.body):
            top = next(
                (folder for folder in path.parents[1:] if str(folder / "__init__.py") not in self.project.files),
                path.parent,
            )
            module = ".".join(path.with_suffix("").relative_to(top).parts)
            return Driver("program", f"python -m {module}", Program("module", module, cwd=str(top), accommodate=True))
        shown = shlex.quote(self.project.display(name))
        label = f"the cells of {shown}" if path.suffix == ".ipynb" else f"python {shown}"
        return Driver("program", label, Program("script", name, cwd=str(path.parent), accommodate=True))
