"""Where a node stands, and what the variables and attributes that it names were given."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

from rewriter.files.syntax import walk
from rewriter.index.definitions import Definition, Function, Index, last_name

Scope = ast.Module | Function
FILLS = frozenset({"append", "appendleft", "extend", "insert", "add_module"})
_SPELLINGS = {"torch": "torch", "F": "torch.nn.functional", "nn": "torch.nn", "np": "numpy"}  # through a star import


@functools.lru_cache(maxsize=10_000)
def own_nodes(scope: ast.AST) -> Sequence[ast.AST]:
    """All that the scope holds, without the insides of the functions and classes that it defines."""
    found, pending = [], list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        found.append(node := pending.pop())
        if not isinstance(node, Function | ast.ClassDef | ast.Lambda):
            pending += list(ast.iter_child_nodes(node))[::-1]
    return found


def parameters(scope: Scope) -> list[str]:
    return [] if isinstance(scope, ast.Module) else [a.arg for a in walk(scope.args) if isinstance(a, ast.arg)]


def blocks(statement: ast.AST) -> list[list[ast.stmt]]:
    clauses = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    found = (getattr(clause, field, None) for clause in clauses for field in ("body", "orelse", "finalbody"))
    return [block for block in found if block]


def header(statement: ast.stmt) -> list[ast.AST]:
    """The nodes of a statement, without those of the statements inside it."""
    own = (child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem))
    return [node for child in own for node in walk(child)]


def statement_at(owner: ast.AST, place: tuple[int, int]) -> ast.stmt | None:
    """The innermost statement on a line that starts no later than a column."""
    for statement in reversed([statement for block in blocks(owner) for statement in block]):
        if (statement.lineno, statement.col_offset) <= place and place[0] <= (statement.end_lineno or 0):
            return statement_at(statement, place) or statement
    return None


class Scopes:
    def __init__(self, index: Index) -> None:
        self.index = index
        self._files = {tree: file for file, tree in index.trees.items()}
        self._imports, self.imported = functools.cache(self._imports_of), functools.cache(self._imported)

    def of(self, node: ast.AST) -> Scope:
        return next(outer for outer in self.index.ancestors(node) if isinstance(outer, Scope))

    def file(self, node: ast.AST) -> str:
        return next(self._files[part] for part in (node, *self.index.ancestors(node)) if isinstance(part, ast.Module))

    def place(self, node: ast.expr | ast.stmt) -> tuple[str, int]:
        return self.file(node), node.lineno

    def definition(self, node: ast.expr | ast.stmt) -> Definition | None:
        return self.index.around(*self.place(node))

    def family(self, node: ast.expr) -> list[Definition]:
        """The classes that `self` may be an instance of at the node, and their bases."""
        around = self.definition(node)
        found = [around.owner] if around and around.owner else []
        for relatives in (self.index.subclasses, self.index.bases):
            for member in found:
                found += [relative for relative in relatives(member) if relative not in found]
        return found

    def home(self, name: ast.Name) -> Scope | None:
        """The scope that binds the name."""
        around = (outer for outer in self.index.ancestors(name) if isinstance(outer, Scope))
        return next((scope for scope in around if name.id in self._given(scope) or name.id in parameters(scope)), None)

    def values(self, node: ast.Name | ast.Attribute) -> list[ast.AST]:
        """All that it is assigned, filled with or loops over. A parameter gives its `ast.arg`, a function itself."""
        if isinstance(node, ast.Name):
            home = self.home(node)
            arguments = walk(home.args) if isinstance(home, Function) else ()
            passed = [argument for argument in arguments if isinstance(argument, ast.arg) and argument.arg == node.id]
            return [*passed, *self._given(home).get(node.id, ())] if home else []
        if last_name(node.value) == "self":
            methods = [method.node for owner in self.family(node) for method in owner.methods.values()]
        else:
            methods = list({m.scope.node: None for m in self.index.mentions.get(node.attr, ()) if m.scope})
        return [value for method in methods for value in self._given(method).get(f"self.{node.attr}", ())]

    def _imported(self, node: ast.expr) -> str:
        """`torch.nn.functional.relu` for `F.relu`; nothing for what does not start at an import."""
        if isinstance(node, ast.Attribute):
            return (base := self.imported(node.value)) and f"{base}.{node.attr}"
        if not isinstance(node, ast.Name) or self.home(node) is not None:
            return ""
        return self._imports(self.file(node)).get(node.id, "")

    def _imports_of(self, file: str) -> dict[str, str]:
        found = dict(_SPELLINGS)
        for node in walk(self.index.trees[file]):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if isinstance(node, ast.ImportFrom):
                    found[alias.asname or alias.name] = f"{'.' * node.level}{node.module or ''}.{alias.name}"
                else:
                    top = alias.name.partition(".")[0]
                    found[alias.asname or top] = alias.name if alias.asname else top
        return found

    @staticmethod
    @functools.lru_cache(maxsize=10_000)
    def _given(scope: ast.AST) -> dict[str, list[ast.AST]]:
        given: dict[str, list[ast.AST]] = {}

        def give(target: ast.expr, value: ast.expr) -> None:
            if isinstance(target, ast.Tuple | ast.List):
                parts = getattr(value, "elts", [])
                for number, element in enumerate(target.elts):
                    give(element, parts[number] if len(parts) == len(target.elts) else value)
            elif isinstance(target, ast.Starred | ast.Subscript):
                give(target.value, value)
            else:
                given.setdefault(ast.unparse(target), []).append(value)

        def give_each(target: ast.expr, items: ast.expr) -> None:
            match target, items:
                case ast.Tuple(names), ast.Call(ast.Name("zip"), parts) if len(names) == len(parts) and not any(
                    isinstance(part, ast.Starred) for part in (*names, *parts)
                ):
                    for name, part in zip(names, parts, strict=True):
                        give_each(name, part)
                case ast.Tuple([count, inner]), ast.Call(ast.Name("enumerate"), [counted, *_]):
                    give(count, items)
                    give_each(inner, counted)
                case _:
                    give(target, items)

        for node in own_nodes(scope):
            match node:
                case ast.Assign(targets, value):
                    for target in targets:
                        give(target, value)
                case ast.For(target, value) | ast.comprehension(target, value):
                    give_each(target, value)
                case ast.NamedExpr(target, value):
                    give(target, value)
                case ast.AnnAssign(target=target, value=ast.expr() as value) | ast.AugAssign(target, _, value):
                    give(target, value)
                case ast.withitem(value, ast.expr() as target):
                    give(target, value)
                case ast.Call(ast.Attribute(_, "register_buffer"), [ast.Constant(name), value, *_]):
                    given.setdefault(f"self.{name!s}", []).append(value)
                case ast.Call(ast.Attribute(ast.Name() | ast.Attribute() as target, name), [*_, value]) if (
                    name in FILLS
                ):
                    if isinstance(target, ast.Attribute) or target.id in given or isinstance(scope, ast.Module):
                        give(target, value)
                case ast.FunctionDef(name) if not isinstance(scope, ast.Module):
                    given.setdefault(name, []).append(node)
        return given
