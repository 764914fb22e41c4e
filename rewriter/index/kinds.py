"""What else a variable may be under other options: a number, None, a container, or not there at all.

Only what the source spells out counts. Any other value is taken to be what a run has found.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rewriter.files.syntax import walk
from rewriter.index.callees import GIVE_THE_OWNER, HOLD_LAYERS, Callees, bound, results
from rewriter.index.definitions import Definition, Function, Mention, last_name
from rewriter.index.scopes import blocks, parameters
from rewriter.tables import naming

UNBOUND, OTHER = "unbound", "other"
Variable = ast.Name | ast.Attribute | ast.Subscript
_CONTAINERS: dict[type, str] = {
    ast.Tuple: "tuple",
    **dict.fromkeys((ast.List, ast.ListComp), "list"),
    **dict.fromkeys((ast.Dict, ast.DictComp), "dict"),
}
_LEAVES = (ast.Return, ast.Raise, ast.Break, ast.Continue)
_DEPTH = 8


@dataclass(frozen=True)
class Given:
    """A value that a variable is assigned: all of it, or the item at `position`."""

    value: ast.AST
    position: int | None = None


def tests_around(node: ast.AST, ancestors: Iterator[ast.AST]) -> Iterator[tuple[ast.expr, bool]]:
    """The outcome of each test that leads to the node, innermost first."""
    for inner, outer in itertools.pairwise((node, *ancestors)):
        if isinstance(outer, ast.If | ast.IfExp) and inner is not outer.test:
            yield outer.test, inner is outer.body or (isinstance(outer.body, list) and inner in outer.body)


def mentions(node: ast.AST, name: str) -> bool:
    return any(isinstance(part, Variable) and ast.unparse(part) == name for part in walk(node))


class Kinds:
    def __init__(self, callees: Callees) -> None:
        self._callees = callees
        self._scopes, self._index = callees.scopes, callees.index

    def of(self, variable: Variable, depth: int = _DEPTH, call: ast.Call | None = None) -> set[str]:
        """`UNBOUND`, `OTHER` for a constant, or the name of a container. `call` is that of the function around it."""
        name, scope = ast.unparse(variable), self._scopes.of(variable)
        tests = self._tests(variable)
        if any(mentions(test, name) for test, _ in tests):
            return set()
        flow = _Flow(name, {_spelling(test): outcome for test, outcome in tests})
        is_bound = flow.up_to(self._nest(variable))
        found = self._all(flow.given, depth, call)
        if is_bound:
            return found
        if isinstance(variable, ast.Attribute):
            return found | self._kept(variable, flow.outcomes, depth)
        if isinstance(variable, ast.Subscript):
            return found | ({UNBOUND} if flow.given else set())
        if isinstance(scope, Function) and name in parameters(scope):
            passed = bound(call, scope).get(name) if call else None
            default = Definition("", scope).defaults.get(name)
            return found | (self._value(Given(passed or default), depth - 1) if passed or default else set())  # type: ignore[arg-type]
        is_shared = any(name in node.names for node in walk(scope) if isinstance(node, ast.Global | ast.Nonlocal))
        return found | ({UNBOUND} if flow.given and not is_shared and not self._is_read_next(variable) else set())

    def _nest(self, node: ast.AST) -> list[ast.AST]:
        """Its statement and all that is around that, as far as its function."""
        statement = self._index.statement(node)
        nest = [statement, *self._index.ancestors(statement)]
        return nest[: nest.index(self._scopes.of(statement)) + 1]

    def _is_read_next(self, variable: ast.Name) -> bool:
        """Then the code would fail anyway, were it not bound."""
        statement, outer = self._nest(variable)[:2]
        block: list[ast.AST] = [*next(block for block in blocks(outer) if statement in block)]
        following = (node for each in block[block.index(statement) + 1 :][:1] for node in walk(each))
        reads = (it for it in following if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Load))
        return any(it.id == variable.id and self._tests(it) == self._tests(variable) for it in reads)

    def _tests(self, node: ast.AST) -> list[tuple[ast.expr, bool]]:
        return list(tests_around(node, self._index.ancestors(node)))

    def alternatives(self, variable: ast.Name) -> list[ast.AST]:
        """Each value that its function may have given it last."""
        flow = _Flow(variable.id, {})
        flow.up_to(self._nest(variable))
        values = list(dict.fromkeys(each.value for each in flow.given))
        return [arm for it in values for arm in ((it.body, it.orelse) if isinstance(it, ast.IfExp) else (it,))]

    def _kept(self, attribute: ast.Attribute, outcomes: Mapping[str, bool], depth: int) -> set[str]:
        """What its constructor may leave there, unless a method that every option runs through replaces that."""
        flows = {}
        for method in dict.fromkeys(map(self._scopes.of, self._scopes.values(attribute))):
            if isinstance(method, Function):
                flow = _Flow(f"self.{attribute.attr}", outcomes)
                flows[method] = flow.through(method.body), self._all(flow.given, depth)
        sure = {method.name: kinds for method, (is_bound, kinds) in flows.items() if is_bound}
        is_replaced = any(name != "__init__" and not naming.RESETTING_METHOD.fullmatch(name) for name in sure)
        if is_replaced and len(self._makers(attribute.value, _DEPTH)) < 2:
            return set()
        started = [kinds for method, (_, kinds) in flows.items() if method.name == "__init__" or method.name in sure]
        return set[str]().union(*started, [UNBOUND] * bool(flows and not sure))

    def _all(self, given: Sequence[Given], depth: int, call: ast.Call | None = None) -> set[str]:
        return set[str]().union(*(self._value(each, depth - 1, call) for each in given))

    def _value(self, given: Given, depth: int, call: ast.Call | None = None) -> set[str]:
        position = given.position
        match given.value:
            case _ if depth <= 0:
                return set()
            case ast.IfExp(_, one, other):
                return self._all([Given(one, position), Given(other, position)], depth + 1, call)
            case ast.Tuple(parts) | ast.List(parts) if position is not None:
                return self._all([Given(part) for part in parts[position : position + 1]], depth + 1, call)
            case ast.Call() as inner:
                functions = self._callees.of(inner).functions
                return self._all([Given(it, position) for each in functions for it in results(each)], depth, inner)
            case _ if position is not None:
                return set()
            case ast.Constant() | ast.UnaryOp(_, ast.Constant()):
                return {OTHER}
            case ast.Name() as variable:
                return self.of(variable, depth, call) - {UNBOUND}
        return {kind} if (kind := _CONTAINERS.get(type(given.value))) else set()

    def may_lack(self, attribute: ast.Attribute) -> bool:
        """Whether an option chooses the class of its owner, and not each choice is seen to have it."""
        makers = self._makers(attribute.value, _DEPTH)
        if None in makers:
            return True
        return len(makers) > 1 and not all(self._has(maker, attribute.attr) for maker in makers)

    def _uses(self, parameter: ast.arg, function: Function) -> Sequence[Mention]:
        """Of the function that has it, or of the class whose constructor that is."""
        around = self._index.around(self._scopes.file(parameter), parameter.lineno)
        if around and around.owner and function.name == "__init__":
            return self._index.references(around.owner)
        is_top_level = around is not None and around.node is function and not around.owner
        return (
            self._index.references(around) if around and is_top_level else self._index.mentions.get(function.name, ())
        )

    def _has(self, maker: Definition | str | None, name: str) -> bool:
        family = [maker] if isinstance(maker, Definition) else []
        for member in family:
            family += [base for base in self._index.bases(member) if base not in family]
        nodes = (node for member in family for node in walk(member.node))
        return any(name in (getattr(node, "attr", None), getattr(node, "name", None)) for node in nodes)

    def _makers(self, node: ast.AST, depth: int, *, of_items: bool = False) -> set[Definition | str | None]:
        """The project's classes, the names of torch's, and None for one that is looked up by name."""
        inner: list[ast.AST] = []
        of_items |= getattr(self._index.parent(node), "iter", None) is node
        match node:
            case _ if depth <= 0:
                return set()
            case ast.Name():
                inner = self._scopes.values(node)
            case ast.Attribute(holder):
                inner, owners = self._scopes.values(node), self._makers(holder, depth - 1)
                own = [it for it in inner if (home := self._scopes.definition(it)) and home.owner in owners]  # type: ignore[arg-type]
                inner = own if own and len(owners) == 1 else inner
            case ast.IfExp(_, one, other):
                inner = [one, other]
            case ast.Subscript(whole):
                inner, of_items = [whole], True
            case ast.List(parts) | ast.Tuple(parts) | ast.Call(_, parts) if of_items and _holds_layers(node):
                inner = [*parts]
            case ast.Starred(part) | ast.ListComp(part) | ast.GeneratorExp(part):
                inner = [part]
            case ast.arg(name) if name != "self" and isinstance(function := self._scopes.of(node), Function):
                calls = (self._index.parent(use.node) for use in self._uses(node, function))
                inner = [it for call in calls if isinstance(call, ast.Call) and (it := bound(call, function).get(name))]
            case ast.Call(ast.Attribute(owner, method)) if method in GIVE_THE_OWNER:
                inner = [owner]
            case ast.Call(callee):
                is_variable = isinstance(callee, ast.Name) and self._scopes.home(callee) is not None
                definition = self._index.resolve(last_name(callee), self._scopes.file(node))
                imported = self._scopes.imported(callee)
                if isinstance(callee, ast.Subscript | ast.Call) or (is_variable and not definition):
                    return {None}
                if imported.startswith("torch.nn."):
                    return set() if "Parallel" in imported else {imported}
                if definition and definition.is_class:
                    return {definition}
                inner = [*results(definition.node)] if definition and isinstance(definition.node, Function) else []
        return set[Definition | str | None]().union(
            *(self._makers(each, depth - 1, of_items=of_items) for each in inner)
        )


class _Flow:
    """Collects the assignments that may be the last to a variable. Each method says whether one of them is sure to be.

    A loop is taken to run. `outcomes` are those of the tests around the use.
    """

    def __init__(self, name: str, outcomes: Mapping[str, bool]) -> None:
        self._name = name
        self.outcomes = outcomes
        self.given: list[Given] = []

    def up_to(self, nest: Sequence[ast.AST]) -> bool:
        for inner, outer in itertools.pairwise(nest):
            for block in (block for block in blocks(outer) if inner in block):
                if self.through(block[: list[ast.AST](block).index(inner)]):
                    return True
            if isinstance(outer, ast.For) and self._assigns(outer.target, outer):
                return True
            if isinstance(outer, ast.For | ast.While):
                self.through(outer.body)
        return False

    def through(self, block: Sequence[ast.stmt]) -> bool:
        return any(map(self._binds, reversed(block)))

    def _binds(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets, value):
                return any(self._assigns(target, value) for target in targets)
            case ast.AnnAssign(target, _, ast.expr() as value):
                return self._assigns(target, value)
            case ast.AugAssign(target):
                return self._assigns(target, statement)
            case ast.Expr(ast.Call(ast.Attribute(_, "register_buffer"), [ast.Constant(name), value, *_])):
                return self._assigns(ast.Name(f"self.{name!s}"), value)
            case ast.If(test, body, orelse):
                outcome = self.outcomes.get(_spelling(test))
                arms = [body, orelse] if outcome is None else [body if outcome else orelse]
                sure = [(bool(arm) and isinstance(arm[-1], _LEAVES)) or self.through(arm) for arm in arms]
                return all(sure) or (mentions(test, self._name) and any(sure))  # as in `if h is None: h = ...`
            case ast.For(target, _, body):
                return self.through(body) or self._assigns(target, statement)
            case ast.While(body=body) | ast.With(body=body) | ast.Try(body=body):
                return self.through(body)
        return False

    def _assigns(self, target: ast.expr, value: ast.AST) -> bool:
        if isinstance(target, ast.Tuple | ast.List):
            names = [ast.unparse(part) for part in target.elts]
            if self._name in names:
                self.given.append(Given(value, names.index(self._name)))
            return mentions(target, self._name)
        if ast.unparse(target) == self._name:
            self.given.append(Given(value))
        return ast.unparse(target) == self._name


def _holds_layers(node: ast.AST) -> bool:
    return not isinstance(node, ast.Call) or last_name(node) in HOLD_LAYERS


def _spelling(test: ast.expr) -> str:
    return ast.unparse(test).replace("self.", "")
