"""The project's definitions and every mention of a name, matched by spelling.

Matching is loose on purpose: it only proposes what to build, and a run shows whether that reaches the suspect.
"""

from __future__ import annotations

import ast
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import cast

from rewriter.errors import RewriterError
from rewriter.files.syntax import children, shared_tree, walk

DEPTH_LIMIT = 200  # what reads a tree by recursion, such as `ast.unparse`, fails soon after
TEXT_LIMIT = 3_000_000
"""Characters to index. In a larger project, the files nearest to the suspect come first."""

Function = ast.FunctionDef | ast.AsyncFunctionDef
_LEAVES = frozenset({ast.Name, ast.Constant, ast.Load, ast.Store})
_DEFINING = frozenset({ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef})
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Constant, ast.operator, ast.unaryop)


@dataclass(frozen=True, eq=False)
class Definition:
    """A top-level class or function, or a method. Anything nested deeper belongs to the definition around it."""

    file: str
    node: ast.ClassDef | Function
    owner: Definition | None = None
    methods: dict[str, Definition] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def qualified(self) -> str:
        return f"{self.owner.name}.{self.name}" if self.owner else self.name

    @property
    def is_class(self) -> bool:
        return isinstance(self.node, ast.ClassDef)

    @property
    def parameters(self) -> list[str]:
        """As a caller sees them, without `self`."""
        if isinstance(self.node, ast.ClassDef):
            return []
        arguments = self.node.args
        names = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
        bound = self.owner is not None and "staticmethod" not in map(last_name, self.node.decorator_list)
        return names[1:] if bound else names

    @property
    def defaults(self) -> dict[str, ast.expr]:
        if isinstance(self.node, ast.ClassDef):
            return {}
        given = self.node.args
        pairs = [*zip(reversed(given.args), reversed(given.defaults), strict=False)]
        pairs += [(name, value) for name, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if value]
        return {name.arg: value for name, value in pairs}


@dataclass(frozen=True, eq=False)
class Mention:
    file: str
    node: ast.expr
    scope: Definition | None


def last_name(node: ast.AST) -> str:
    """`b` for `b`, `a.b`, `a.b[0]` and `a.b()`."""
    while isinstance(node, ast.Subscript | ast.Call | ast.Starred):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def names_in(node: ast.AST) -> set[str]:
    return {last_name(part) for part in walk(node) if isinstance(part, ast.Name | ast.Attribute)}


def has_write_keyword(node: ast.AST) -> bool:
    """A call with `inplace=` or `out=`, whatever the value."""
    return isinstance(node, ast.Call) and any(keyword.arg in ("inplace", "out") for keyword in node.keywords)


def layers_that_may_write(tree: ast.AST) -> set[str]:
    """The attributes that hold something built with `inplace=`."""
    stores = (n for n in walk(tree) if isinstance(n, ast.Assign) and isinstance(n.targets[0], ast.Attribute))
    return {last_name(store.targets[0]) for store in stores if any(map(has_write_keyword, walk(store)))}


def may_write(node: ast.AST, layers: set[str]) -> bool:
    """Whether a statement or a call is spelled as a write to a tensor is."""
    match node:
        case ast.Call():
            name = last_name(node)
            is_method = name.endswith("_") and not name.startswith("_") and name != "requires_grad_"
            return is_method or name in layers or has_write_keyword(node)
        case ast.AugAssign(op=ast.Add(), value=ast.Constant(value=int() | str())):  # a counter
            return False
        case ast.Assign(targets=[ast.Subscript(slice=ast.Constant(value=str()) | ast.JoinedStr())]):  # a dict
            return False
        case ast.AugAssign() | ast.Assign(targets=[ast.Subscript()]):
            return True
    return False


def entries(node: ast.AST) -> dict[str, ast.expr]:
    """The items of `{"a": 1}` or `dict(a=1)`."""
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {k.value: v for k, v in pairs if isinstance(k, ast.Constant) and isinstance(k.value, str)}
    if isinstance(node, ast.Call) and last_name(node) == "dict":
        return {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg}
    return {}


def literal(node: ast.AST) -> str | None:
    """The text of an expression that needs no name."""
    if isinstance(node, _ARITHMETIC) and all(isinstance(part, _ARITHMETIC) for part in walk(node)):
        return ast.unparse(node)
    parts = node.elts if isinstance(node, ast.List | ast.Tuple) else list(entries(node).values())
    if (parts or isinstance(node, ast.List | ast.Tuple)) and all(literal(part) for part in parts):
        return ast.unparse(node)
    return None


def registered_name(node: ast.AST) -> ast.Constant | None:
    """The `"Block"` of `dict(type="Block", width=4)`: a call that a registry makes."""
    items = entries(node)
    name = items.get("type") or items.get("name")
    return name if isinstance(name, ast.Constant) and isinstance(name.value, str) else None


def passed_arguments(node: ast.AST, parameters: list[str]) -> dict[str, ast.expr]:
    """What a call, or a registry's dictionary, passes for each parameter."""
    if not isinstance(node, ast.Call) or registered_name(node):
        return entries(node)
    positional = itertools.takewhile(lambda argument: not isinstance(argument, ast.Starred), node.args)
    named = {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg}
    return {**dict(zip(parameters, positional, strict=False)), **named}


def closeness(file: str, other: str) -> int:
    """How many leading parts two paths share."""
    pairs = zip(file.split("/"), other.split("/"), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


class _Contents:
    """Of one file. Each edit makes a new index, in which the other files are as they were."""

    def __init__(self, file: str, tree: ast.Module) -> None:
        self.parents: dict[ast.AST, ast.AST] = {}
        self.mentions: dict[str, list[Mention]] = defaultdict(list)
        self.imported: set[str] = set()
        self.definitions: list[Definition] = []
        renamed: dict[str, str] = {}
        pending: list[tuple[ast.AST, Definition | None, int]] = [(tree, None, 0)]
        while pending:
            node, scope, depth = pending.pop()
            if depth > DEPTH_LIMIT:
                raise RewriterError(f"{file} is nested too deeply")
            kind = type(node)
            if isinstance(node, ast.Name):
                self.mentions[node.id].append(Mention(file, node, scope))
            elif isinstance(node, ast.Attribute):
                self.mentions[node.attr].append(Mention(file, node, scope))
            elif kind in _DEFINING and (scope is None or scope.is_class):
                scope = self._define(Definition(file, cast(Function, node), scope))
            elif kind is ast.Import or kind is ast.ImportFrom:
                for dotted in (vars(node).get("module") or "", *(alias.name for alias in vars(node)["names"])):
                    self.imported.update(dotted.split("."))
                renamed.update(
                    (it.asname, it.name) for it in vars(node)["names"] if it.asname and kind is ast.ImportFrom
                )
            elif (kind is ast.Dict or kind is ast.Call) and (name := registered_name(node)):
                self.mentions[str(name.value)].append(Mention(file, name, scope))
            for child in reversed(children(node)) if kind not in _LEAVES else ():
                self.parents[child] = node
                pending.append((child, scope, depth + 1))
        for alias, original in renamed.items():
            self.mentions[original] += [
                it for it in self.mentions.get(alias, ()) if isinstance(it.node, ast.Name) and alias != original
            ]

    def _define(self, definition: Definition) -> Definition:
        self.definitions.append(definition)
        if definition.owner:
            definition.owner.methods[definition.name] = definition
        return definition


_contents = functools.lru_cache(maxsize=1024)(_Contents)


class Index:
    def __init__(self, texts: Iterable[tuple[str, str]]) -> None:
        self.trees: dict[str, ast.Module] = {}
        self.definitions: dict[str, list[Definition]] = defaultdict(list)
        self.mentions: dict[str, list[Mention]] = defaultdict(list)
        self._parents: dict[ast.AST, ast.AST] = {}
        self._imported: dict[str, set[str]] = defaultdict(set)
        self._by_file: dict[str, list[Definition]] = defaultdict(list)
        self.resolve, self.references = functools.cache(self._resolve), functools.cache(self._references)
        self.subclasses, self.around = functools.cache(self._subclasses), functools.cache(self._around)
        room = TEXT_LIMIT
        for file, text in texts:
            if room < 0:
                break
            try:
                contents = _contents(file, tree := shared_tree(file, text))
            except RewriterError:
                continue
            room -= len(text)
            self.trees[file] = tree
            self._add(file, contents)

    def _add(self, file: str, contents: _Contents) -> None:
        self._parents |= contents.parents
        self._imported[file], self._by_file[file] = contents.imported, contents.definitions
        for name, mentions in contents.mentions.items():
            self.mentions[name] += mentions
        for definition in contents.definitions:
            if not definition.owner:
                self.definitions[definition.name].append(definition)

    def _around(self, file: str, line: int) -> Definition | None:
        inside = [d for d in self._by_file[file] if d.node.lineno <= line <= (d.node.end_lineno or 0)]
        return inside[-1] if inside else None

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while parent := self._parents.get(node):
            yield parent
            node = parent

    def statement(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self._parents[node]
        return node

    def _resolve(self, name: str, file: str) -> Definition | None:
        """The definition that `name` most likely means in `file`."""

        def likelihood(definition: Definition) -> tuple[bool, bool, int]:
            imported = PurePosixPath(definition.file).stem in self._imported[file]
            return definition.file == file, imported, closeness(definition.file, file)

        return max(self.definitions.get(name, ()), key=likelihood, default=None)

    def _references(self, definition: Definition) -> Sequence[Mention]:
        """The mentions of a top-level definition from outside it, nearest first."""
        found = [
            mention
            for mention in self.mentions.get(definition.name, ())
            if definition not in (mention.scope, mention.scope and mention.scope.owner)
            and self._may_be_top_level(mention)
            and self.resolve(definition.name, mention.file) is definition
        ]
        return sorted(found, key=lambda mention: -closeness(mention.file, definition.file))

    def plain_calls(self, mentions: Sequence[Mention]) -> list[ast.Call]:
        """The call of each mention. None at all if one is anything else, since that may lead to further calls."""
        calls = [call for m in mentions if isinstance(call := self.parent(m.node), ast.Call) and call.func is m.node]
        return calls if len(calls) == len(mentions) else []

    def _may_be_top_level(self, mention: Mention) -> bool:
        if not isinstance(mention.node, ast.Attribute):
            return True
        return last_name(mention.node.value) not in ("self", "nn", "torch", "F", "np")

    def bases(self, owner: Definition) -> list[Definition]:
        assert isinstance(owner.node, ast.ClassDef)
        found = (self.resolve(last_name(base), owner.file) for base in owner.node.bases)
        return [base for base in found if base and base.is_class and base is not owner]

    def _subclasses(self, owner: Definition) -> Sequence[Definition]:
        scopes = unique(mention.scope for mention in self.references(owner))
        return [scope for scope in scopes if scope.is_class and owner in self.bases(scope)]

    def method(self, owner: Definition, name: str, depth: int = 5) -> Definition | None:
        if name in owner.methods or not depth:
            return owner.methods.get(name)
        return next(filter(None, (self.method(base, name, depth - 1) for base in self.bases(owner))), None)


def unique(definitions: Iterable[Definition | None]) -> list[Definition]:
    return [definition for definition in dict.fromkeys(definitions) if definition is not None]
