"""Finds what a name, an import or a class member refers to, across the project's files."""

from __future__ import annotations

import ast
import builtins
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from rewriter.scan.evaluate.machine import Machine
from rewriter.scan.evaluate.values import (
    AbstractFunction,
    AbstractValue,
    Choice,
    Class,
    Const,
    Def,
    Foreign,
    Imported,
    Namespace,
    Plain,
    unknown,
)
from rewriter.scan.modules import MOST_IMPORTS, Library, SourceModule, flattened

MOST_IMPORT_HOPS = 12

Result = TypeVar("Result")


class Names(Machine):
    """Other modules are never run: a top-level name is worked out from its own statement when it is first needed."""

    def __init__(self, library: Library, module: SourceModule, fuel: int) -> None:
        super().__init__(library, module, fuel)
        self._tops = {module.name: self.top}
        self._resolving: set[tuple[str, str]] = set()

    @abstractmethod
    def assign(self, target: ast.expr, value: AbstractValue) -> None: ...

    def lookup(self, name: str) -> AbstractValue:
        frame = self.tape.frame
        while (found := frame.names.get(name)) is None and frame.outer is not None:
            frame = frame.outer
        if found is None and (found := self._global(frame, name)) is None:
            found = frame.names[name] = Foreign(f"builtins.{name}") if hasattr(builtins, name) else unknown(name)
        return self.paths.narrow(found) if type(found) is Choice else found

    def inside(self, frame: Namespace, work: Callable[[], Result]) -> Result:
        """Evaluate a definition's own expressions, as they were when its module was imported."""
        tape = self.tape
        saved = tape.frame, tape.at, tape.recording, tape.loops, self.paths.guard
        tape.frame, tape.recording, tape.loops, self.paths.guard = frame, True, [], 0
        try:
            return work()
        finally:
            tape.frame, tape.at, tape.recording, tape.loops, self.paths.guard = saved

    def _global(self, top: Namespace, name: str) -> AbstractValue | None:
        key = top.module.name, name
        if name in top.names or key in self._resolving or len(self._resolving) > MOST_IMPORT_HOPS:
            return top.names.get(name)
        if name == "__name__":
            return Const("__main__" if top is self.top else top.module.name)
        self._resolving.add(key)
        try:
            found = self.inside(top, lambda: self._work_out(top, name))
        finally:
            self._resolving.discard(key)
        if found is not None:
            top.names[name] = found
        return found

    def _work_out(self, top: Namespace, name: str) -> AbstractValue | None:
        statement = top.module.bindings.get(name)
        if isinstance(statement, Def):
            return AbstractFunction(statement, top, name)
        if isinstance(statement, ast.ClassDef):
            return self.define_class(statement)
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            alias = next(a for a in statement.names if (a.asname or a.name.partition(".")[0]) == name)
            return self.imported(statement, alias)
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
            self.tape.at = statement
            value = self.evaluate(statement.value)
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                self.assign(target, value)
            found = top.names.get(name)
            # A module's constant is often a switch that is set from elsewhere.
            return Plain(default=found) if isinstance(found, Const) else found
        if hasattr(builtins, name) or len(top.module.star_imports) > MOST_IMPORTS:
            return None
        for star in top.module.star_imports:
            path = self.library.resolve(top.module.name, star.module or "", star.level)
            if path is None:
                continue
            if self.library.may_define(path, name) and (found := self._member(path, name)) is not None:
                return found
        return None

    def imported(self, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> AbstractValue:
        importer = self.tape.frame.module.name
        if isinstance(statement, ast.Import):
            dotted = alias.name if alias.asname else alias.name.partition(".")[0]
            path = self.library.resolve(importer, dotted)
            return Foreign(dotted) if path is None else Imported(path)
        path = self.library.resolve(importer, statement.module or "", statement.level)
        if path is None:
            return unknown(alias.name) if statement.level else Foreign(f"{statement.module}.{alias.name}")
        return self.module_attribute(path, alias.name)

    def module_attribute(self, path: str, name: str) -> AbstractValue:
        found = self._member(path, name)
        if found is None and (child := self.library.paths.child(path, name)) is not None:
            return Imported(child)
        return found or self.remember((path, name), lambda: unknown(name))

    def _member(self, path: str, name: str) -> AbstractValue | None:
        file = self.library.file_at(path)
        if file not in self._tops:
            module = self.library.module_at(path)
            if module is None:
                return None
            self._tops[module.name] = Namespace(module, "", {})
        assert file is not None
        return self._global(self._tops[file], name)

    def scoped(self, name: str) -> str:
        scope = self.tape.frame.scope
        return f"{scope}.{name}" if scope else name

    def define_class(self, node: ast.ClassDef) -> Class:
        members = _members(node)
        made = Class(node, self.tape.frame, self.scoped(node.name), members, [], [], "forward" in members)
        made.lineage.append(made)
        for base in map(self.evaluate, node.bases):
            if isinstance(base, Class):
                made.lineage = [cls for cls in made.lineage if cls not in base.lineage] + base.lineage
                made.foreign += base.foreign
                made.network |= base.network
            elif isinstance(base, Foreign):
                made.foreign.append(base.name)
                made.network |= base.name.startswith("torch.nn.") or base.name.endswith("Module")
        made.network &= not inherits(made, "Function")
        return made

    def class_member(self, cls: Class, name: str, after: Class | None = None) -> AbstractValue | None:
        lineage = cls.lineage[cls.lineage.index(after) + 1 :] if after and after in cls.lineage else cls.lineage
        for owner in lineage:
            if (statement := owner.members.get(name)) is None:
                continue
            if isinstance(statement, Def):
                return AbstractFunction(statement, owner.outer, f"{owner.scope}.{name.rstrip('=')}", owner)
            if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
                alias = statement.value.id if isinstance(statement.value, ast.Name) else ""
                if isinstance(owner.members.get(alias), Def):
                    return self.class_member(owner, alias)
                return self._class_attribute(owner, statement.value)
        return None

    def _class_attribute(self, owner: Class, expression: ast.expr) -> AbstractValue:
        return self.remember(expression, lambda: self.inside(owner.outer, lambda: self.evaluate(expression)))


@lru_cache(256)
def _members(node: ast.ClassDef) -> dict[str, ast.stmt]:
    """A property's setter is listed as `name=`."""
    members: dict[str, ast.stmt] = {}
    for statement in flattened(node.body):
        if isinstance(statement, Def):
            sets = any(getattr(mark, "attr", "") == "setter" for mark in statement.decorator_list)
            members[statement.name + "=" * sets] = statement
        elif isinstance(statement, (ast.Assign, ast.AnnAssign)):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Name):
                members[target.id] = statement
    return members


def inherits(cls: Class, name: str) -> bool:
    return name in [base.rpartition(".")[2] for base in cls.foreign]
