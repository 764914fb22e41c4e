"""Decides tests where the values allow it, and otherwise names them so that equal tests go the same way."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from rewriter.scan.evaluate.machine import Machine
from rewriter.scan.evaluate.values import (
    AbstractFunction,
    AbstractLayer,
    AbstractOptimizer,
    AbstractValue,
    Choice,
    Class,
    Const,
    Foreign,
    Instance,
    Items,
    Plain,
    Symbol,
    Table,
    Truth,
    constant_tensor,
)

ALWAYS = Truth(0, None)
NEVER = Truth(None, 0)

_NEGATIONS: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.NotEq: ast.Eq,
    ast.IsNot: ast.Is,
    ast.NotIn: ast.In,
    ast.GtE: ast.Lt,
    ast.LtE: ast.Gt,
}
_ORDERS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {ast.Lt: operator.lt, ast.Gt: operator.gt}


def negate(truth: Truth) -> Truth:
    return Truth(truth.false, truth.true)


def both(run: Machine, left: Truth, right: Truth) -> Truth:
    if left.true is None or right.true is None:
        return NEVER
    if left.false is None or right.false is None:
        return right if left.false is None else left
    joint = run.paths.condition(("and", left.true, right.true))
    return Truth(left.true | right.true | (joint.true or 0), joint.false)


def truth(run: Machine, value: AbstractValue) -> Truth:
    if isinstance(value, Truth):
        return value
    if isinstance(value, Const):
        return ALWAYS if value.value else NEVER
    if isinstance(value, Choice):
        return _by_option(run, value, lambda option: truth(run, option))
    if isinstance(value, (AbstractLayer, AbstractFunction, Class, AbstractOptimizer)) or (
        isinstance(value, Instance) and value.cls.network
    ):
        return ALWAYS
    if isinstance(value, Items):
        return ALWAYS if value.values and not value.guards else run.paths.condition(object())
    return run.paths.condition(value)


def _by_option(run: Machine, choice: Choice, test: Callable[[AbstractValue], Truth]) -> Truth:
    """Each outcome implies whatever all the options that allow it have in common."""
    tests = [(guard, test(option)) for guard, option in choice.options]
    holds = [guard | found.true for guard, found in tests if found.true is not None]
    fails = [guard | found.false for guard, found in tests if found.false is not None]
    if not holds or not fails:
        return ALWAYS if holds else NEVER
    own = run.paths.condition((tuple(holds), tuple(fails)))
    return Truth(reduce(operator.and_, holds) | (own.true or 0), reduce(operator.and_, fails) | (own.false or 0))


def compare(run: Machine, kind: type[ast.cmpop], left: AbstractValue, right: AbstractValue) -> AbstractValue:
    if kind not in (ast.Is, ast.IsNot, ast.In, ast.NotIn):
        for side in (left, right):
            if any(symbol.storage.tensor for _, symbol in run.tape.symbols(side, depth=0)):
                return constant_tensor()
    return _test(run, kind, left, right)


def _test(run: Machine, kind: type[ast.cmpop], left: AbstractValue, right: AbstractValue) -> Truth:
    if kind in _NEGATIONS:
        return negate(_test(run, _NEGATIONS[kind], left, right))
    if isinstance(left, Choice):
        return _by_option(run, left, lambda option: _test(run, kind, option, right))
    known = _decide(kind, left, right)
    if known is not None:
        return ALWAYS if known else NEVER
    if kind in (ast.Eq, ast.Is) and isinstance(right, Const):
        found = run.paths.condition((left, right.value), subject=left)
        if right.value is None:
            return Truth((found.true or 0) | (run.paths.condition(left).false or 0), found.false)
        return truth(run, left) if right.value is True else negate(truth(run, left)) if right.value is False else found
    return run.paths.condition((kind, _identity(left), _identity(right)))


def _identity(value: AbstractValue) -> object:
    if isinstance(value, Items) and all(isinstance(part, Const) for part in value.values):
        return tuple(map(_identity, value.values))
    return value.value if isinstance(value, Const) else value.name if isinstance(value, Foreign) else value


def _decide(kind: type[ast.cmpop], left: AbstractValue, right: AbstractValue) -> bool | None:
    if kind is ast.In:
        if isinstance(left, Const) and isinstance(right, Table) and right.exact and right.entries:
            return left.value in right.entries
        among = _identity(right)
        return left.value in among if isinstance(left, Const) and isinstance(among, tuple) and among else None
    if isinstance(left, Const) and isinstance(right, Const):
        if kind not in _ORDERS:
            return left.value == right.value
        numbers = isinstance(left.value, (int, float)) and isinstance(right.value, (int, float))
        return _ORDERS[kind](left.value, right.value) if numbers else None
    if isinstance(left, Plain) and left.turn is not None:
        if isinstance(right, Const) and right.value == left.start:
            return {ast.Eq: left.turn == 0, ast.Gt: left.turn > 0}.get(kind)
        # Builders treat the last layer differently, so the last turn must look like the last.
        if left.last and kind in (ast.Eq, ast.Lt):
            return kind is ast.Eq
    if kind in _ORDERS:
        return None
    if isinstance(right, Const) and right.value is None:
        if isinstance(left, Symbol):
            return False if left.node is not None or (left.storage.tensor and not left.name) else None
        return None if isinstance(left, (Plain, Foreign)) else False
    if isinstance(left, Foreign) and isinstance(right, Foreign):
        return left.name.rpartition(".")[2] == right.name.rpartition(".")[2]
    return True if left is right else None


def is_instance(run: Machine, value: AbstractValue, classes: AbstractValue) -> Truth:
    if isinstance(value, Choice):
        return _by_option(run, value, lambda option: is_instance(run, option, classes))
    wanted = classes.values if isinstance(classes, Items) else [classes]
    names = frozenset(
        part.name.rpartition(".")[2]
        if isinstance(part, Foreign)
        else part.node.name
        if isinstance(part, Class)
        else "?"
        for part in wanted
    )
    own = _class_names(value)
    if own is not None and not own.isdisjoint(names):
        # A list and a tuple are not told apart.
        if not isinstance(value, Items) or {"list", "tuple"} <= names or value.sequential:
            return ALWAYS
    elif own is not None and not any(name == "?" or name.startswith("_") for name in names):
        return NEVER
    return run.paths.condition(("isinstance", value, names))


def _class_names(value: AbstractValue) -> set[str] | None:
    if isinstance(value, Symbol):
        return {"Tensor", "Variable", "Parameter"} if value.storage.tensor and value.needs_grad() else None
    if isinstance(value, Const):
        return {kind.__name__ for kind in type(value.value).__mro__}
    if isinstance(value, AbstractLayer):
        return {value.name, "Module"}
    if isinstance(value, Items):
        return {"Sequential", "Module"} if value.sequential else {"list", "tuple", "Sequence", "Iterable", "ModuleList"}
    if isinstance(value, Table):
        return {"dict", "OrderedDict", "Mapping", "ModuleDict"}
    if isinstance(value, Instance):
        names = {cls.node.name for cls in value.cls.lineage} | {name.rpartition(".")[2] for name in value.cls.foreign}
        return names | {"Module"} if value.cls.network else names
    return None
