"""Evaluates expressions."""

from __future__ import annotations

import ast
import operator
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from rewriter.scan.autograd import tensors
from rewriter.scan.evaluate import conditions, containers
from rewriter.scan.evaluate.calls import Calls
from rewriter.scan.evaluate.machine import OutOfFuel
from rewriter.scan.evaluate.objects import decorators
from rewriter.scan.evaluate.values import (
    NO,
    NONE,
    AbstractFunction,
    AbstractValue,
    Arguments,
    Choice,
    Const,
    Foreign,
    Instance,
    Items,
    Namespace,
    Plain,
    Super,
    Symbol,
    Table,
    Truth,
    constant_tensor,
    options,
    unknown,
)
from rewriter.tables.operations import LAYERS, NOTHING

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp

_FOLDED: dict[type[ast.operator], Callable[[int, int], int]] = {ast.Add: operator.add, ast.Sub: operator.sub}
_ONLY_TAKE_SIZES = {name for name, kind in LAYERS.items() if kind.weight in ("saved", "for-input") or "Pool" in name}


class Expressions(Calls):
    managed: Callable[[AbstractValue], None] | None = None
    """The body of the `with` that is being entered, for a context manager to run where it yields."""

    @abstractmethod
    def loop(
        self, source: AbstractValue, target: ast.expr | None, body: Callable[[], AbstractValue | None]
    ) -> AbstractValue | None: ...

    def evaluate(self, node: ast.expr) -> AbstractValue:
        self.fuel -= 1
        if self.fuel < 0:
            raise OutOfFuel
        if type(node) is ast.Name:
            return self.lookup(node.id)
        if type(node) is ast.Constant:
            return Const(node.value)
        handler = _HANDLERS.get(type(node))
        return Plain() if handler is None else handler(self, node)

    def test(self, node: ast.expr) -> Truth:
        if isinstance(node, ast.BoolOp):
            flip = conditions.negate if isinstance(node.op, ast.Or) else lambda truth: truth
            found = conditions.ALWAYS
            for part in node.values:
                if found.true is not None:
                    found = conditions.both(self, found, flip(self.test(part)))
            return flip(found)
        return conditions.truth(self, self.evaluate(node))

    def _attribute(self, node: ast.Attribute) -> AbstractValue:
        owner = self.evaluate(node.value)
        self.tape.at = node
        return self.attribute(owner, node.attr)

    def _call(self, node: ast.Call) -> AbstractValue:
        if isinstance(node.func, ast.Attribute):
            receiver = self.evaluate(node.func.value)
            is_sized = node.func.attr in _ONLY_TAKE_SIZES and type(receiver) is Foreign
            arguments = Arguments([], {}) if is_sized else self._arguments(node)
            self.tape.at = node
            return self.call_method(receiver, node.func.attr, arguments)
        if isinstance(node.func, ast.Name) and node.func.id == "super":
            frame = self.tape.frame
            if isinstance(frame.receiver, Instance) and frame.function and frame.function.owner:
                return Super(frame.receiver, frame.function.owner)
        callee = self.evaluate(node.func)
        arguments = self._arguments(node)
        self.tape.at = node
        return self.call(callee, arguments)

    def _arguments(self, node: ast.Call) -> Arguments:
        arguments = Arguments([], {})
        for argument in node.args:
            if type(argument) is ast.Starred:
                given = self._items(node.args[len(arguments.positional) :], arguments.positional)
                arguments.exact, arguments.guards = given.exact, given.guards
                break
            arguments.positional.append(self.evaluate(argument))
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg is not None:
                arguments.named[keyword.arg] = value
                continue
            arguments.exact &= isinstance(value, Table) and value.exact
            if isinstance(value, Table):
                arguments.named.update((key, entry) for key, entry in value.entries.items() if isinstance(key, str))
        return arguments

    def _items(self, elements: list[ast.expr], values: list[AbstractValue]) -> Items:
        made = Items(values)
        made.born, made.time = self.paths.guard, self.tape.time
        for element in elements:
            if type(element) is ast.Starred:
                value = self.evaluate(element.value)
                made.time = self.tape.tick()
                containers.extend(self, made, value)
            else:
                made.values.append(self.evaluate(element))
        return made

    def _sequence(self, node: ast.List | ast.Tuple | ast.Set) -> AbstractValue:
        return self._items(node.elts, [])

    def _dictionary(self, node: ast.Dict) -> AbstractValue:
        made = Table({})
        for key, entry in zip(node.keys, node.values, strict=True):
            value = self.evaluate(entry)
            if key is not None:
                made.entries[containers.key_of(self.evaluate(key))] = value
            elif isinstance(value, Table):
                made.entries.update(value.entries)
                made.exact &= value.exact
            else:
                made.exact = False
        made.exact &= not any(isinstance(key, AbstractValue) for key in made.entries)
        return made

    def index(self, node: ast.expr) -> AbstractValue:
        """A subscript's index: a slice or a list of positions is wrapped, to tell it from a single item's key."""
        value = self.evaluate(node)
        return Items([value]) if isinstance(node, (ast.Slice, ast.List)) else value

    def _subscript(self, node: ast.Subscript) -> AbstractValue:
        base = self.evaluate(node.value)
        return self.subscript(node, base, self.index(node.slice))

    def subscript(self, node: ast.Subscript, base: AbstractValue, index: AbstractValue) -> AbstractValue:
        if isinstance(base, Choice):
            usable = [option for option in base.options if not isinstance(option[1], Const)]
            return self.paths.choose([(guard, self.subscript(node, option, index)) for guard, option in usable])
        if isinstance(node.slice, ast.Slice) and isinstance(base, Items):
            bounds = (node.slice.lower, node.slice.upper, node.slice.step)
            return containers.cut(base, [NONE if bound is None else self.evaluate(bound) for bound in bounds])
        self.tape.at = node
        return containers.subscript(self, base, index)

    def _binary(self, node: ast.BinOp) -> AbstractValue:
        # A long sum nests to the left, and is followed without recursion.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.evaluate(chain[-1].left)
        for link in reversed(chain):
            right = self.evaluate(link.right)
            self.tape.at = link
            value = self.combine(link.op, value, right)
        return value

    def combine(self, kind: ast.operator, left: AbstractValue, right: AbstractValue) -> AbstractValue:
        integral = type(kind) in (ast.Mod, ast.FloorDiv)
        has_items = has_symbol = has_tensor = False
        for _, side in options(left) + options(right):
            if type(side) is Symbol:
                has_symbol = True
                has_tensor = has_tensor or side.storage.tensor or (not integral and side.needs_grad() != NO)
            elif type(side) is Items:
                has_items = True
        if has_items:
            if isinstance(kind, ast.Add):
                return containers.fresh(self, left, right)
            repeated = containers.fresh(self, *[left if isinstance(left, Items) else right] * 2)
            repeated.exact = False
            return repeated
        if has_tensor:
            return tensors.arithmetic(self, kind, left, right)
        first, second = containers.key_of(left), containers.key_of(right)
        if type(kind) is ast.Add and type(first) is str and type(second) is str:
            return Const(first + second)
        fold = _FOLDED.get(type(kind))
        if fold and isinstance(right, Const) and isinstance(right.value, int):
            # In a loop this may be a counter, which the few turns that are followed would pin near its start.
            if isinstance(left, Const) and isinstance(left.value, int) and not any(at.open for at in self.tape.loops):
                return Const(fold(left.value, right.value))
            if isinstance(left, Plain) and left.turn is not None:
                moved = partial(Plain, fold(left.turn, right.value), None, left.last and fold is operator.add)
                return self.remember((fold, left, right.value), moved)
        return self.remember((type(kind), first, second), unknown if has_symbol and not integral else Plain)

    def _unary(self, node: ast.UnaryOp) -> AbstractValue:
        if isinstance(node.op, ast.Not):
            return conditions.negate(self.test(node.operand))
        value = self.evaluate(node.operand)
        if isinstance(value, Const) and isinstance(value.value, (int, float)) and isinstance(node.op, ast.USub):
            return Const(-value.value)
        found = [symbol for _, symbol in self.tape.symbols(value)]
        if not found:
            return Plain()
        if isinstance(node.op, ast.Invert):
            return constant_tensor()
        self.tape.at = node
        return self.tape.apply("neg", NOTHING, [value], tensor=any(symbol.storage.tensor for symbol in found))

    def _boolean(self, node: ast.BoolOp) -> AbstractValue:
        if isinstance(node.op, ast.And) or len(node.values) > 2 or isinstance(node.values[0], ast.Compare):
            return self.test(node)
        first = self.evaluate(node.values[0])
        return self._either(conditions.truth(self, first), lambda: first, partial(self.evaluate, node.values[1]))

    def _conditional(self, node: ast.IfExp) -> AbstractValue:
        return self._either(
            self.test(node.test), partial(self.evaluate, node.body), partial(self.evaluate, node.orelse)
        )

    def _either(
        self, truth: Truth, then: Callable[[], AbstractValue], otherwise: Callable[[], AbstractValue]
    ) -> AbstractValue:
        guard = self.paths.guard
        value = self.paths.fork([(truth.true, then), (truth.false, otherwise)])
        self.paths.guard = guard
        return value or NONE

    def _compare(self, node: ast.Compare) -> AbstractValue:
        left, right = self.evaluate(node.left), self.evaluate(node.comparators[0])
        return conditions.compare(self, type(node.ops[0]), left, right) if len(node.ops) == 1 else Plain()

    def _comprehension(self, node: Comprehension) -> AbstractValue:
        tape = self.tape
        outer = tape.frame
        items, table = containers.fresh(self), Table({})

        def emit() -> AbstractValue:
            if isinstance(node, ast.DictComp):
                containers.set_item(self, table, self.evaluate(node.key), self.evaluate(node.value))
            else:
                containers.append(self, items, self.evaluate(node.elt))
            return NONE

        def run(generators: list[ast.comprehension]) -> AbstractValue:
            if not generators:
                return emit()
            generator, rest = generators[0], partial(run, generators[1:])
            wanted = ast.BoolOp(ast.And(), generator.ifs)
            source = self.evaluate(generator.iter)
            self.loop(source, generator.target, lambda: self._either(self.test(wanted), rest, lambda: NONE))
            return NONE

        tape.frame = Namespace(
            outer.module, outer.scope, {}, outer, outer.caller, outer.function, outer.receiver, outer.depth
        )
        tape.frame.route = (*outer.route, node)
        try:
            run(node.generators)
        finally:
            tape.frame = outer
        return table if isinstance(node, ast.DictComp) else items

    def _formatted(self, node: ast.JoinedStr) -> AbstractValue:
        """A name built from a constant, as in `getattr(self, f"loss_{part}")`."""
        parts = [part.value if isinstance(part, ast.FormattedValue) else part for part in node.values]
        if len(parts) == 2 and all(isinstance(part, (ast.Name, ast.Constant)) for part in parts):
            words = [containers.key_of(self.evaluate(part)) for part in parts]
            if all(isinstance(word, str) for word in words):
                return Const("".join(map(str, words)))
        return Plain()

    def _lambda(self, node: ast.Lambda) -> AbstractValue:
        return AbstractFunction(node, self.tape.frame, self.tape.frame.scope)

    def _named(self, node: ast.NamedExpr) -> AbstractValue:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value

    def _yield(self, node: ast.Yield) -> AbstractValue:
        value = NONE if node.value is None else self.evaluate(node.value)
        function = self.tape.frame.function
        if self.managed is not None and function is not None and "contextmanager" in decorators(function):
            body, self.managed = self.managed, None
            body(value)
        elif self.tape.frame.yields is not None:
            self.tape.frame.yields.append(value)
            # What follows runs only when the next item is asked for, perhaps after a step.
            self.tape.doubtful = True
        return NONE


_HANDLERS: dict[type[ast.expr], Callable[[Expressions, Any], AbstractValue]] = {
    ast.Attribute: Expressions._attribute,
    ast.Call: Expressions._call,
    ast.Subscript: Expressions._subscript,
    ast.BinOp: Expressions._binary,
    ast.UnaryOp: Expressions._unary,
    ast.BoolOp: Expressions._boolean,
    ast.IfExp: Expressions._conditional,
    ast.Compare: Expressions._compare,
    ast.List: Expressions._sequence,
    ast.Tuple: Expressions._sequence,
    ast.Set: Expressions._sequence,
    ast.Dict: Expressions._dictionary,
    ast.ListComp: Expressions._comprehension,
    ast.SetComp: Expressions._comprehension,
    ast.GeneratorExp: Expressions._comprehension,
    ast.DictComp: Expressions._comprehension,
    ast.JoinedStr: Expressions._formatted,
    ast.Lambda: Expressions._lambda,
    ast.NamedExpr: Expressions._named,
    ast.Yield: Expressions._yield,
}
