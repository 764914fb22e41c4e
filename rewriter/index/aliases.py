"""Follows memory through a function: which variables share a tensor, and which tensors have got out."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rewriter.files.syntax import walk
from rewriter.index.callee import Callee, Member
from rewriter.index.callees import SAME_MEMORY, Callees, bound, layer_name
from rewriter.index.definitions import Function, has_write_keyword, last_name
from rewriter.index.liveness import METADATA
from rewriter.index.scopes import FILLS, Scope, blocks, own_nodes, parameters
from rewriter.tables.operations import FACTORIES, words

_MAY_GIVE_AN_ARGUMENT = SAME_MEMORY | words(
    """from_numpy as_tensor asarray atleast_1d atleast_2d atleast_3d broadcast_to broadcast_tensors tensor_split
    as_strided view_as_real view_as_complex real imag rearrange einsum expand_dims meshgrid checkpoint adjoint conj
    conj_physical resolve_conj resolve_neg positive dsplit hsplit vsplit split_with_sizes moveaxis swapdims choice
    choices cartesian_prod list tuple dict set zip enumerate reversed sorted iter next getattr map filter"""
)
_PASSES_THROUGH = ("Identity", "Flatten", "Unflatten", "Dropout", "AlphaDropout")
_ONLY_READ = re.compile(r"(ids|mask|labels|values)$(?<!key_values)")
_LOOP_PASSES = 3


class Memory(NamedTuple):
    origin: ast.AST | str
    """The expression that allocates it, or the name of a parameter. "" is all that was there before."""
    is_old: bool = False
    """Allocated in an earlier round of a loop."""
    part: tuple[tuple[ast.AST, int], ...] = ()
    """Its position in each unpacking that led to it."""

    def overlaps(self, other: Memory) -> bool:
        apart = any(a is b and i != j for (a, i), (b, j) in zip(self.part, other.part, strict=False))
        return self[:2] == other[:2] and not apart


Shared = frozenset[Memory]
Value = Shared | tuple[Shared, ...]
NOTHING: Shared = frozenset()
FOREIGN: Shared = frozenset({Memory("")})


def _fresh(origin: ast.AST) -> Shared:
    return frozenset({Memory(origin)})


def flat(*values: Value) -> Shared:
    return NOTHING.union(*(part for value in values for part in (value if isinstance(value, tuple) else (value,))))


def overlap(one: Value, other: Value) -> bool:
    return any(a.overlaps(b) for a in flat(one) for b in flat(other))


def joined(one: Value, other: Value) -> Value:
    if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
        return tuple(a | b for a, b in zip(one, other, strict=True))
    return flat(one, other) if one and other else one or other


@dataclass
class State:
    variables: dict[str, Value] = field(default_factory=dict)
    escaped: Shared = FOREIGN
    """What was stored, listed or handed to unknown code, and may be read at any time."""

    def copy(self) -> State:
        return replace(self, variables=dict(self.variables))

    def join(self, other: State) -> None:
        self.escaped |= other.escaped
        for name, value in other.variables.items():
            self.variables[name] = joined(self.variables.get(name, NOTHING), value)


class Aliases:
    def __init__(self, callees: Callees) -> None:
        self.callees = callees
        self._flows: dict[Scope, Flow] = {}
        self.has_hooks = False
        """A forward hook may keep what any module takes or gives."""
        names = (name for name in list(callees.index.mentions) if "forward" in name and name.endswith("hook"))
        calls = (callees.index.parent(mention.node) for name in names for mention in callees.index.mentions[name])
        self.has_hooks = any(isinstance(call, ast.Call) and call.args and self._keeps(call.args[0]) for call in calls)
        self._flows.clear()

    def _keeps(self, hook: ast.expr) -> bool:
        if isinstance(hook, ast.Lambda):
            calls = (node for node in walk(hook) if isinstance(node, ast.Call))
            return not all(self.callees.of(call).operations and last_name(call) != "setattr" for call in calls)
        callee = self.callees.built(hook)
        return callee.is_unknown or any(self.flow(function).keeps_an_argument for function in callee.functions)

    def is_tensor(self, node: ast.expr) -> bool:
        values = self.callees.scopes.values(node) if isinstance(node, ast.Name) else []
        made = (value for value in values[:1] if isinstance(value, ast.Call))
        return any(self.callees.of(call).layers or last_name(call) in FACTORIES for call in made)

    def flow(self, scope: Scope) -> Flow:
        if scope not in self._flows:
            self._flows[scope] = Flow(self, scope)
            self._flows[scope].run()
        return self._flows[scope]


class Flow:
    """One function, on all of its paths."""

    def __init__(self, aliases: Aliases, scope: Scope) -> None:
        self._aliases = aliases
        self._scope = scope
        self._state = State({name: frozenset({Memory(name)}) for name in parameters(scope)})
        self._jumps: list[State] = []
        self._exits = State()
        self._written = NOTHING
        self.before: dict[ast.stmt, State] = {}
        self.result: Value = NOTHING
        self.is_done = False

    def run(self) -> None:
        self._block(self._scope.body)
        self._exits.join(self._state)
        self.is_done = True

    @functools.cached_property
    def captured(self) -> set[str]:
        """The variables that other functions can see."""
        found: set[str] = set()
        for node in own_nodes(self._scope):
            if isinstance(node, ast.Global | ast.Nonlocal):
                found.update(node.names)
            elif isinstance(node, Function | ast.ClassDef | ast.Lambda):
                names = (inner for inner in walk(node) if isinstance(inner, ast.Name))
                found.update(name.id for name in names if self._aliases.callees.scopes.home(name) is self._scope)
                found.update(n for inner in walk(node) if isinstance(inner, ast.Global) for n in inner.names)
            elif isinstance(node, ast.Call) and last_name(node) in ("locals", "globals") and not node.args:
                found.update(name.id for name in walk(self._scope) if isinstance(name, ast.Name))
        return found

    @property
    def gives_a_new_tensor(self) -> bool:
        return not any(isinstance(memory.origin, str) for memory in flat(self.result))

    @property
    def keeps_its_result(self) -> bool:
        return overlap(self.result, self._exits.escaped)

    @property
    def keeps_an_argument(self) -> bool:
        return any(memory.origin in parameters(self._scope)[-2:] for memory in self._exits.escaped)

    def only_reads(self, parameter: str) -> bool:
        return not overlap(frozenset({Memory(parameter)}), flat(self._written, self._exits.escaped, self.result))

    def evaluate(self, node: ast.expr, statement: ast.stmt) -> tuple[Shared, State]:
        """The memory of an expression, and the state once it has been evaluated at the start of the statement."""
        self._state = self.before[statement].copy()
        return flat(self._value(node)), self._state

    def _block(self, block: Sequence[ast.stmt]) -> None:
        for statement in block:
            self.before.setdefault(statement, self._state.copy()).join(self._state)
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, value):
                held = self._value(value)
                for target in targets:
                    self._bind(target, held)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._bind(target, self._value(value))
            case ast.AugAssign(target, _, value):
                added = self._value(value)
                self._written |= flat(self._value(target))
                if isinstance(value, ast.List | ast.Tuple | ast.ListComp):
                    self._escape(added)
                elif not self._value(target):  # a number, as in `total = 0`
                    self._bind(target, _fresh(statement))
            case ast.For() | ast.While():
                self._loop(statement)
            case ast.Return(value):
                self.result = joined(self.result, self._value(value) if value else NOTHING)
                self._exits.join(self._state)
            case ast.Break() | ast.Continue() if self._jumps:
                self._jumps[-1].join(self._state)
            case ast.With(items, body):
                for item in items:
                    held = self._value(item.context_expr)
                    if item.optional_vars:
                        self._bind(item.optional_vars, held)
                self._block(body)
            case ast.Match(subject, cases):
                held = flat(self._value(subject))
                for part in (part for case in cases for part in walk(case.pattern)):
                    if name := getattr(part, "name", None) or getattr(part, "rest", None):
                        self._bind(ast.Name(name), held | flat(self._state.variables.get(name, NOTHING)))
                self._branches(statement)
            case _ if not isinstance(statement, Function | ast.ClassDef):
                self._values(child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr))
                self._branches(statement)

    def _branches(self, statement: ast.stmt) -> None:
        start, is_choice = self._state, isinstance(statement, ast.If)
        end = State() if is_choice and len(blocks(statement)) == 2 else start.copy()
        for block in blocks(statement):
            self._state = (start if is_choice else end).copy()
            self._block(block)
            end.join(self._state)
        self._state = end

    def _loop(self, loop: ast.For | ast.While) -> None:
        self._jumps.append(State())
        items = self._value(loop.iter) if isinstance(loop, ast.For) else NOTHING
        inside = {node for statement in loop.body for node in walk(statement)}
        for _ in range(_LOOP_PASSES if len(self._jumps) < 4 else 2):
            start = self._state.copy()
            self._age(inside)
            self._bind(loop.target, flat(items)) if isinstance(loop, ast.For) else self._value(loop.test)
            self._block(loop.body)
            self._state.join(start)
            self._state.join(self._jumps[-1])
        self._jumps.pop()
        self._block(loop.orelse)

    def _bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self._state.variables[name] = value
                if name in self.captured:
                    self._escape(value)
            case ast.Tuple(elements) | ast.List(elements):
                for number, element in enumerate(elements):
                    if isinstance(value, tuple):
                        self._bind(element, value[number] if len(value) == len(elements) else flat(value))
                    else:
                        parts = (m._replace(part=(*m.part[:3], (target, number))) for m in value)
                        self._bind(element, frozenset(parts))
            case ast.Starred(inner):
                self._bind(inner, value)
            case ast.Subscript(inner):
                # Into a tensor the numbers are copied, but a list or a dict would keep the tensor itself.
                self._written |= flat(self._value(inner))
                if not self._aliases.is_tensor(inner):
                    self._escape(value)
            case _:
                self._escape(value)

    def _escape(self, value: Value) -> Shared:
        self._state.escaped |= flat(value)
        return FOREIGN

    def _age(self, inside: set[ast.AST]) -> None:
        """A loop begins a round, in which its expressions will allocate other memory than they did before."""

        def aged(shared: Shared) -> Shared:
            return frozenset(memory._replace(is_old=True) if memory.origin in inside else memory for memory in shared)

        state = self._state
        state.escaped = aged(state.escaped)
        for name, value in state.variables.items():
            state.variables[name] = tuple(map(aged, value)) if isinstance(value, tuple) else aged(value)

    def _values(self, nodes: Iterable[ast.AST | None]) -> Shared:
        return flat(*(self._value(node) for node in nodes if isinstance(node, ast.expr)))

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(name):
                return self._state.variables.get(name, FOREIGN)
            case ast.Attribute(inner, name):
                held = flat(self._value(inner))
                if name in METADATA:
                    return NOTHING
                if name == "saved_tensors":  # they are lent to a custom backward, and nobody means it to spoil them
                    return _fresh(node)
                is_record = bool(held) and all(map(self._is_record, held))
                return held if is_record or name in ("data", "T", "mT", "real", "imag") else FOREIGN | held
            case ast.Subscript(inner, index):
                self._value(index)
                return flat(self._value(inner))
            case ast.Call():
                return self._call(node)
            case ast.Tuple(elements):
                return tuple(flat(self._value(element)) for element in elements)
            case ast.IfExp(test, one, other):
                self._value(test)
                return joined(self._value(one), self._value(other))
            case ast.NamedExpr(target, inner):
                self._bind(target, value := self._value(inner))
                return value
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(node)
            case ast.UnaryOp(ast.UAdd(), inner):
                return self._value(inner)
            case ast.Lambda() | ast.Constant():
                return NOTHING
        inside = self._values(ast.iter_child_nodes(node))
        if isinstance(node, ast.Yield | ast.YieldFrom | ast.Await):
            self.result = joined(self.result, FOREIGN)
            return self._escape(inside)
        if isinstance(node, ast.BinOp) and any(isinstance(n, ast.List | ast.Tuple) for n in (node.left, node.right)):
            return self._escape(inside)  # `[h] * 3` holds one tensor three times
        return _fresh(node) if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare) else inside

    def _is_record(self, memory: Memory) -> bool:
        return isinstance(memory.origin, ast.Call) and self._aliases.callees.of(memory.origin).gives_a_record

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp) -> Shared:
        own = {name.id for g in node.generators for name in walk(g.target) if isinstance(name, ast.Name)}
        hidden = {name: value for name, value in self._state.variables.items() if name in own}
        for generator in node.generators:
            self._bind(generator.target, flat(self._value(generator.iter)))
            self._values(generator.ifs)
        items = flat(self._value(node.value if isinstance(node, ast.DictComp) else node.elt))
        outer = self._state.variables = {n: v for n, v in self._state.variables.items() if n not in own} | hidden
        # The same tensor may be in it several times.
        return self._escape(items) if overlap(items, flat(*outer.values())) else items

    def _call(self, call: ast.Call) -> Value:
        callee = self._aliases.callees.of(call)
        is_method = self._is_method(call)
        receiver = self._values([call.func.value]) if isinstance(call.func, ast.Attribute) and is_method else NOTHING
        passed = {node: self._value(node) for node in (*call.args, *(keyword.value for keyword in call.keywords))}
        given = flat(*passed.values())
        match call.func:
            case ast.Attribute(ast.Name(name), method) if method in FILLS and name in self._state.variables:
                is_own_list = not any(isinstance(memory.origin, str) for memory in receiver)
                if not is_own_list or overlap(given, flat(*self._state.variables.values())):
                    return self._escape(given)
                self._bind(ast.Name(name), receiver | given)
                return NOTHING
        if callee.is_module and self._aliases.has_hooks:
            return self._escape(given)
        if callee.is_unknown and callee.is_module and callee.in_sequence:
            # An unknown layer sees only what those before it give, and those after it may make a new tensor.
            first, last = callee.known_ends()
            if overlap(self._known(call, first, passed, NOTHING), given):
                self._escape(given)
            return self._known(call, last, dict.fromkeys(passed, FOREIGN), NOTHING) or FOREIGN
        if callee.is_unknown:
            return self._escape(given | (NOTHING if callee.is_module else receiver))
        return self._known(call, callee, passed, receiver)

    def _is_method(self, call: ast.Call) -> bool:
        return isinstance(call.func, ast.Attribute) and not self._aliases.callees.scopes.imported(call.func)

    def _known(self, call: ast.Call, callee: Callee, passed: dict[ast.expr, Value], receiver: Shared) -> Value:
        given = flat(*passed.values())
        results: dict[Member, Value] = {it: self._returned(call, it, passed) for it in callee.functions}
        is_tensor_method = self._is_method(call) and not ast.unparse(call.func).startswith(f"self.{last_name(call)}")
        for name in callee.operations:
            if name == "setattr":
                self._escape(given)
            is_written = name.endswith("_") or has_write_keyword(call)
            is_written |= any(isinstance(argument, ast.Constant) and argument.value is True for argument in call.args)
            self._written |= (receiver if is_tensor_method else given) if is_written else NOTHING
            if name in ("max", "min") and isinstance(call.func, ast.Name):  # Python's own, which picks one
                results[name] = given
            elif call.args and not is_tensor_method and (name in SAME_MEMORY or "dropout" in name):
                results[name] = flat(passed[call.args[0]]) or _fresh(call)  # the other arguments are sizes or rates
            elif name in _MAY_GIVE_AN_ARGUMENT or "dropout" in name or name[:1].isupper() or is_written:
                results[name] = (receiver if is_tensor_method else given) or _fresh(call)
            else:
                results[name] = _fresh(call)
        results |= {layer: given if passes_through(layer) else _fresh(call) for layer in callee.layers}
        if callee.gives_a_record:  # it hands on a cache, or embeddings, that it was given
            handed_on = (passed[each.value] for each in call.keywords if not _ONLY_READ.search(each.arg or ""))
            results[callee.layers[0]] = functools.reduce(joined, handed_on, results[callee.layers[0]])
        return self._combined(call, callee, results, given)

    def _combined(self, call: ast.Call, callee: Callee, results: dict[Member, Value], given: Shared) -> Value:
        result = functools.reduce(joined, results.values()) if results else given
        if not callee.always(lambda member: True):  # an empty sequence
            return joined(result, given)
        has_sequence = any(way.in_sequence for way in callee.alternatives)
        if has_sequence and callee.always(lambda member: not overlap(results[member], given)):
            kept = overlap(given, self._state.escaped) and bool(callee.functions)
            return FOREIGN if kept or overlap(flat(result) - given, FOREIGN) else _fresh(call)
        return result

    def _returned(self, call: ast.Call, function: Function, passed: dict[ast.expr, Value]) -> Value:
        inner, arguments = self._aliases.flow(function), bound(call, function)
        if not inner.is_done or any("cache" in last_name(d) for d in function.decorator_list):
            return self._escape(flat(*passed.values()))
        kept = inner._exits.escaped
        self._escape(flat(*(value for node, value in passed.items() if node not in arguments.values())))
        for name, node in arguments.items():
            if overlap(frozenset({Memory(name)}), kept):
                self._escape(passed[node])
            if overlap(frozenset({Memory(name)}), inner._written):
                self._written |= flat(passed[node])
        (made,) = _fresh(call)
        numbers: dict[object, int] = {}

        def outside(memory: Memory) -> Shared:
            if isinstance(memory.origin, str):
                return flat(passed[arguments[memory.origin]]) if memory.origin in arguments else FOREIGN
            if overlap(frozenset({memory}), kept):
                return FOREIGN
            return frozenset(
                {made._replace(part=((function, numbers.setdefault(memory.origin, len(numbers))), *memory.part))}
            )

        if isinstance(inner.result, tuple):
            return tuple(flat(*map(outside, part)) for part in inner.result)
        return flat(*map(outside, inner.result))


def passes_through(layer: ast.Call | ast.ClassDef) -> bool:
    """May the layer give back its input? Dropout does in evaluation."""
    if layer_name(layer).startswith(_PASSES_THROUGH):
        return True
    if isinstance(layer, ast.ClassDef):
        return False
    flags = [*layer.args[-1:], *(keyword.value for keyword in layer.keywords if keyword.arg == "inplace")]
    is_activation = layer_name(layer).endswith(("LU", "LU6", "ish", "tanh", "sigmoid", "Threshold"))
    return is_activation and any(not isinstance(flag, ast.Constant) or flag.value is True for flag in flags)
