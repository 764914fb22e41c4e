"""Whether two pieces of code train apart, so that a gradient which one cuts cannot be one that the other wants."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Set

from rewriter.files.syntax import walk
from rewriter.index.callees import bound, results
from rewriter.index.definitions import Definition, Function, last_name, names_in
from rewriter.index.facts import ProjectIndex
from rewriter.index.scopes import Scope, blocks, header, own_nodes


def train_apart(facts: ProjectIndex, cutting: Definition, other: Definition) -> bool:
    """Each builds its own networks, and nothing that comes from `other` is ever given to `cutting`."""
    own, others = _instances(facts, cutting), _instances(facts, other)
    if not own or not others or own & others or _uses_a_global(facts, cutting) or _uses_a_global(facts, other):
        return False
    return not _comes_from(facts, _given(facts, cutting, own), others) and not _comes_from(
        facts, _given(facts, other, set()), own
    )


def is_an_alternative(facts: ProjectIndex, cutting: Definition | None, other: Definition | None) -> bool:
    """Two versions of a base class's method, of which an object runs one. The other is a whole update of its own."""
    if not (cutting and cutting.owner and other and other.owner) or other is cutting or other.name != cutting.name:
        return False
    own, others, names = _lineage(facts, cutting.owner), _lineage(facts, other.owner), names_in(other.node)
    is_overriding = any(cutting.name in base.methods for base in own & others)
    hands_on = cutting.name in names_in(cutting.node) or (cutting.owner in others and other.name in names)
    lines = {last_name(it): it.lineno for it in sorted(_calls(other), key=lambda call: -call.lineno)}
    starts_afresh = {"zero_grad", "backward"} <= lines.keys() and lines["zero_grad"] < lines["backward"]
    return is_overriding and starts_afresh and not hands_on


def stands_alone(facts: ProjectIndex, step: ast.stmt, cutting: Set[ast.stmt]) -> bool:
    """A branch clears an optimizer, takes a backward and steps, with nothing that comes from the cutting statements."""
    branch, scope = facts.index.parent(step), facts.scopes.of(step)
    if not isinstance(branch, ast.If) or not isinstance(scope, Function) or {*map(facts.scopes.of, cutting)} != {scope}:
        return False
    block = next(block for block in blocks(branch) if step in block)
    texts = [ast.unparse(statement) for statement in block[: block.index(step)]]
    clearing = ast.unparse(step).removesuffix(".step()") + ".zero_grad()"
    update = block[texts.index(clearing) : len(texts)] if clearing in texts else []
    inside = [node for statement in update for node in walk(statement)]
    names = set(map(last_name, inside))
    return "backward" in names and cutting.isdisjoint(inside) and names.isdisjoint(_fed_by(cutting, scope))


def feeds_a_backward(facts: ProjectIndex, statement: ast.stmt) -> bool:
    """One in its own function."""
    scope = facts.scopes.of(statement)
    backwards = [it for it in own_nodes(scope) if isinstance(it, ast.Call) and last_name(it).endswith("backward")]
    fed = _fed_by({statement}, scope) if backwards else set()
    return any(call in header(statement) or fed & names_in(call) for call in backwards)


def _fed_by(cutting: Set[ast.stmt], function: Scope) -> set[str]:
    """The names that may take a value from these statements, in any order. A part that does taints its whole."""
    statements = [node for node in own_nodes(function) if isinstance(node, ast.stmt)]
    fed, count = set[str](), -1
    while count < len(fed):
        count = len(fed)
        for statement in (it for it in statements if it in cutting or fed.intersection(map(last_name, header(it)))):
            takers = [node for node in header(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
            if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
                takers += [getattr(call.func, "value", call.func), *call.args]
            fed.update(*map(names_in, takers))
            fed.discard("")
    return fed


def _calls(function: Definition) -> Iterator[ast.Call]:
    return (node for node in walk(function.node) if isinstance(node, ast.Call))


def _lineage(facts: ProjectIndex, owner: Definition, depth: int = 5) -> set[Definition]:
    return {owner}.union(*(_lineage(facts, base, depth - 1) for base in facts.index.bases(owner) if depth))


def _instances(facts: ProjectIndex, owner: Definition) -> set[str]:
    """The names of its instances. None at all unless each has one name, and is only ever called or opened."""
    index, names = facts.index, set[str]()
    for mention in index.references(owner):
        statement = index.statement(mention.node)
        if not isinstance(statement, ast.Assign) or not isinstance(index.parent(mention.node), ast.Call):
            return set()
        names.update(map(last_name, statement.targets))
    for use in (mention.node for name in names for mention in index.mentions.get(name, ())):
        parent = index.parent(use)
        is_opened = isinstance(parent, ast.Attribute) or getattr(parent, "func", None) is use
        if not is_opened and not isinstance(getattr(use, "ctx", None), ast.Store):
            return set()
    return set() if "" in names else names


def _uses_a_global(facts: ProjectIndex, owner: Definition) -> bool:
    names = (node for node in walk(owner.node) if isinstance(node, ast.Name))
    shared = (name for name in names if isinstance(facts.scopes.home(name), ast.Module))
    return any(not isinstance(value, ast.Constant) for name in shared for value in facts.scopes.values(name))


def _given(facts: ProjectIndex, owner: Definition, instances: set[str]) -> Iterator[ast.AST]:
    """The arguments of its constructor and of the calls on these instances, and what their attributes are set to."""
    index = facts.index
    for mention in (*index.references(owner), *(m for name in instances for m in index.mentions[name])):
        node: ast.AST = mention.node
        while isinstance(parent := index.parent(node), ast.Attribute | ast.Subscript):
            node = parent
        if isinstance(parent, ast.Call) and parent.func is node:
            yield from (*parent.args, *parent.keywords)
        elif node is not mention.node and isinstance(getattr(node, "ctx", None), ast.Store):
            yield index.statement(node)


def _comes_from(facts: ProjectIndex, values: Iterable[ast.AST], instances: set[str]) -> bool:
    """Through any variable, attribute, argument or function, in any order."""
    # Each with whether a call has led into its function. That call's arguments are then the only ones that count.
    pending, seen = [(value, False) for value in values], set()
    while pending:
        value, is_entered = item = pending.pop()
        if item in seen or (isinstance(value, ast.Call) and last_name(value) == "detach"):
            continue
        seen.add(item)
        if names_in(value) & instances:
            return True
        if isinstance(value, ast.arg) and value.arg != "self" and not is_entered:
            pending += [(argument, False) for argument in _passed(facts, value)]
        for node in walk(value):
            if isinstance(node, ast.Name | ast.Attribute):
                pending += [(given, is_entered and isinstance(node, ast.Name)) for given in facts.reaching(node)]
            elif isinstance(node, ast.Call):
                pending += [(result, True) for function in facts.functions_called(node) for result in results(function)]
    return False


def _passed(facts: ProjectIndex, parameter: ast.arg) -> Iterator[ast.AST]:
    function = facts.scopes.of(parameter)
    if isinstance(function, Function):
        owner = facts.index.parent(function)
        name = owner.name if function.name == "__init__" and isinstance(owner, ast.ClassDef) else function.name
        for call in (facts.index.parent(mention.node) for mention in facts.index.mentions.get(name, ())):
            if isinstance(call, ast.Call):
                yield bound(call, function).get(parameter.arg, call)
