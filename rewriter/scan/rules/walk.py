"""Walks one file from each of its roots, supplying what a caller would: arguments, a backward, a second call."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from rewriter.errors import RewriterError
from rewriter.scan.autograd import networks
from rewriter.scan.autograd.tape import Refusal
from rewriter.scan.evaluate.calls import parameters_of
from rewriter.scan.evaluate.machine import OutOfFuel, dotted
from rewriter.scan.evaluate.names import inherits
from rewriter.scan.evaluate.objects import decorators
from rewriter.scan.evaluate.statements import Statements
from rewriter.scan.evaluate.values import (
    MAYBE,
    NO,
    NONE,
    YES,
    AbstractFunction,
    AbstractValue,
    Arguments,
    Class,
    Const,
    Instance,
    Items,
    Plain,
    Symbol,
    Table,
    constant_tensor,
    options,
    unknown,
)
from rewriter.scan.modules import Library, SourceModule
from rewriter.scan.rules import faults
from rewriter.scan.rules.roots import KEEPS, WRITE, Root, Roots
from rewriter.scan.suspect import Report, Suspect
from rewriter.tables import naming

FUEL = {"training": 120_000, "forward": 20_000, "function": 10_000}
FUEL_PER_LINE = 100
LEAST_ALLOWANCE = 600
ALLOWANCE_PER_LINE = 15

_STORES_LOG_PROBABILITY = re.compile(r"self\.[\w.]+(\.append\(| = ).*log_?p|self\.[\w.]*log_?p\w*(\.append\(| = )")
_COLLECTS_THEN_YIELDS = re.compile(r"(?s)\.append\(.*\syield\s")
_STEPS_AFTER_BACKWARD = re.compile(r"(?s)backward\(.*\.step\(")
_PLAIN_TYPES = frozenset({"int", "float", "bool", "str"})


class Walker:
    def __init__(self, library: Library, allowance: int) -> None:
        self._library = library
        self._allowance = allowance
        self._roots = Roots(library)
        self.walks = 0

    def report(self, name: str) -> Report:
        """What the walks that start in one file find, wherever in the project that lies."""
        library = self._library
        library.read = set()
        found: list[Suspect] = []
        problem = None
        try:
            module = library.module(name)
            problem = library.partly_read.get(name)
            entered: set[ast.AST] = set()
            left = self._allowance
            for root in self._roots.of(module):
                # A network that writes is also walked with every option open, whatever its users here pass.
                if root.function not in entered or (
                    root.kind == "forward" and root.owner and module.matches(root.owner, WRITE)
                ):
                    self.walks += 1
                    walk = _Walk(library, module, root)
                    walk.run.trainers = self._roots.trainers(module)
                    fuel = walk.run.fuel
                    is_brief = root.kind == "function" and not (root.function and module.matches(root.function, KEEPS))
                    walk.allow(0 if is_brief else left if root.kind == "training" else self._allowance)
                    found += walk.suspects(entered)
                    left -= fuel - walk.run.fuel
        except RewriterError as error:
            problem = str(error)
        except RecursionError:
            problem = "nested too deeply to analyse"
        except Exception as error:
            # One odd file must not cost the findings in all the others.
            problem = f"the analysis failed, which is a bug in rewriter: {error!r}"
        return Report(tuple(dict.fromkeys(found)), problem, tuple(sorted(library.read)))


@dataclass(eq=False, repr=False)
class _Walk:
    library: Library
    module: SourceModule
    root: Root

    def __post_init__(self) -> None:
        function = self.root.function
        self.lines = (function.end_lineno or 0) - function.lineno if function else len(self.module.lines)
        self.run = Statements(self.library, self.module, FUEL[self.root.kind] + FUEL_PER_LINE * self.lines)
        self.start = self.run.tape.at

    def allow(self, steps: int) -> None:
        """Let the walk follow any call for so many more steps, and for some in any case."""
        least = LEAST_ALLOWANCE + (ALLOWANCE_PER_LINE * self.lines if self.root.kind == "function" else 0)
        self.run.allowed_until = min(self.run.allowed_until, self.run.fuel - max(steps, least))

    def suspects(self, entered: set[ast.AST]) -> list[Suspect]:
        """Adds the functions that it followed to `entered`."""
        function = self.root.function
        with suppress(OutOfFuel):
            if function is not None:
                self._call_root(function.name)
            elif self.root.owner is None:
                self.run.block(self.module.tree.body)
            elif isinstance(cls := self.run.lookup(self.root.owner.name), Class):
                inherited = [name for base in cls.lineage[1:] for name in base.members if name not in cls.members]
                if self.root.kind == "forward":
                    overridden = {name for base in cls.lineage[1:] for name in base.members if name in cls.members}
                    if cls.network and overridden - {"__init__"}:
                        self._call_root("forward")
                elif heights := {name: self.run.trainers[name] for name in inherited if name in self.run.trainers}:
                    self._call_root(max(heights, key=heights.__getitem__))
            # An update that is handed to a framework is defined here but called elsewhere.
            for node, closure in list(self.run.closures.items()) if self.root.kind == "training" else ():
                if node not in self.run.entered and closure.outer.module.matches(closure.node, _STEPS_AFTER_BACKWARD):
                    self._repeat(closure, None, 1)
        entered |= self.run.entered
        return self._weighed(list(faults.suspects(self.run.tape)))

    def _weighed(self, found: list[Suspect]) -> list[Suspect]:
        """A function that was walked without its callers may never run with a graph."""
        function = self.root.function
        if self.root.kind != "function" or function is None:
            return found
        if "Optimizer" in self.module.text:
            found = [suspect for suspect in found if suspect.confident]
        if function.name == "__init__":
            return found
        inference = naming.INFERENCE_FUNCTION.search(function.name)
        guessed = {faults.site(it.change.place) for it in self.run.tape.refusals if _only_named_like_weights(it)}
        return [replace(it, confident=False) if inference or it.site in guessed else it for it in found]

    def _call_root(self, name: str) -> None:
        run, owner = self.run, self.root.owner
        found = run.lookup(owner.name if owner else name)
        if isinstance(found, AbstractFunction) and found.node is self.root.function:
            self._repeat(found, None, 1)
        if not isinstance(found, Class) or found.node is not owner:
            return
        method = run.class_member(found, name)
        if inherits(found, "Function"):
            if name == "backward" and isinstance(method, AbstractFunction):
                self._run_backward(method)
            return
        if not isinstance(method, AbstractFunction) or decorators(method) & {"classmethod", "property"}:
            return
        if "staticmethod" in decorators(method):
            self._repeat(method, None, 1)
            return
        instance = self._build(found)
        if name != "__init__" and isinstance(instance, Instance):
            if self.root.kind == "training":
                self._set_up(instance)
            run.built_until = run.tape.tick()
            self.allow(0)
            is_once = self.root.kind == "function" and not self.module.matches(method.node, KEEPS)
            self._repeat(method, instance, 1 if is_once else 2)

    def _run_backward(self, method: AbstractFunction) -> None:
        """A custom backward that writes to what its forward saved cannot run twice."""
        context, saved = unknown("ctx"), constant_tensor()
        context.attributes = {"saved_tensors": saved}
        self._call(method, None, Arguments([context], exact=False))
        self.run.tape.refusals += [Refusal("saved", change, saved) for change in saved.storage.changes[:1]]

    def _build(self, cls: Class) -> AbstractValue:
        constructor = self.run.class_member(cls, "__init__")
        arguments = Arguments([], exact=False)
        if isinstance(constructor, AbstractFunction):
            arguments = self._arguments(constructor, skip=1, grad=NO, build=False)
        self.run.tape.at = self.start
        return self.run.call(cls, arguments)

    def _set_up(self, instance: Instance) -> None:
        """Run the methods that make networks and optimizers, unless the constructor has."""
        run = self.run
        for name in [name for cls in instance.cls.lineage for name in cls.members if naming.SET_UP_METHOD.match(name)]:
            method = run.class_member(instance.cls, name)
            if isinstance(method, AbstractFunction) and method.node not in run.entered and name not in run.trainers:
                self._call(method, instance, self._arguments(method, skip=1, grad=NO, build=False))

    def _roll_out(self, agent: Instance) -> None:
        """Act twice, if acting leaves log-probabilities in the agent for its update."""
        run = self.run
        for name in [name for cls in agent.cls.lineage for name in cls.members if naming.ACTING_METHOD.fullmatch(name)][
            :1
        ]:
            method = run.class_member(agent.cls, name)
            if not isinstance(method, AbstractFunction) or name in run.trainers:
                continue
            if method.outer.module.matches(method.node, _STORES_LOG_PROBABILITY):
                for _ in range(2):
                    self._call(method, agent, self._arguments(method, skip=1, grad=NO, build=False))

    def _own_batches(self, module: Instance) -> list[AbstractValue]:
        """What a Lightning module's generator yields, if it collects a whole rollout before it yields any of it."""
        for name in module.cls.members:
            method = self.run.class_member(module.cls, name)
            if isinstance(method, AbstractFunction) and self.module.matches(method.node, _COLLECTS_THEN_YIELDS):
                found = self._call(method, module, self._arguments(method, skip=1, grad=NO, build=False))
                if isinstance(found, Items) and self.run.tape.needs_grad(found) == YES:
                    return found.values
        return []

    def _repeat(self, function: AbstractFunction, instance: Instance | None, times: int) -> None:
        """Call `function` as a training loop would, to see what one update leaves behind for the next."""
        run, tape = self.run, self.run.tape
        batches = self._own_batches(instance) if instance and function.scope.endswith(".training_step") else []

        def update() -> AbstractValue:
            turn = tape.loops[-1].turn
            if turn and instance is not None and not batches and not _keeps_graph(run, instance):
                return NONE
            if instance is not None and self.root.kind == "training":
                self._roll_out(instance)
            arguments = self._arguments(function, skip=instance is not None, grad=MAYBE, build=True)
            given = [value for value in arguments.named.values() if isinstance(value, Symbol)]
            is_loss = "loss" in function.scope.lower() or _compares(given)
            if given and (self.root.kind == "forward" or is_loss):
                is_data = naming.TARGET.search(given[0].name) or naming.METHOD_OF_A_WHOLE_MODEL.search(function.scope)
                given[0].grad = NO if is_data or given[0].name == "model" else YES
            if batches and arguments.named:
                arguments.named[next(iter(arguments.named))] = batches[-turn]
            result = self._call(function, instance, arguments)
            if self.root.kind == "training":
                return NONE
            if state := _threaded_state(run, arguments, result):
                again = Arguments([], arguments.named | state, exact=False)
                result = Items([result, self._call(function, instance, again)])
            elif self.root.kind == "forward" or function.scope.endswith(".__call__"):
                self._note_written_input(given[:1])
            tape.backward(Items(_outputs(result)), retain=False, assumed=True)
            if instance is not None:
                tape.step(networks.leaves(instance), exact=True)
            return NONE

        run.loop(Items([NONE] * times, exact=False), None, update, assumed=True)

    def _call(self, function: AbstractFunction, instance: Instance | None, arguments: Arguments) -> AbstractValue:
        self.run.tape.at = self.start
        return self.run.call(function, arguments if instance is None else arguments.after(instance))

    def _note_written_input(self, inputs: list[Symbol]) -> None:
        for symbol in inputs:
            if symbol.storage.tensor and symbol.needs_grad():
                changes = [change for change in symbol.storage.changes if change.sure and change.built is None]
                self.run.tape.refusals += [Refusal("argument", change, symbol) for change in changes[:1]]

    def _arguments(self, function: AbstractFunction, *, skip: int, grad: int, build: bool) -> Arguments:
        """Unknown arguments, since any caller may override a default."""
        signature = function.node.args
        defaults = dict(parameters_of(signature))
        named: dict[str, AbstractValue] = {}
        for parameter in (signature.posonlyargs + signature.args)[skip:] + signature.kwonlyargs:
            written = defaults.get(parameter.arg)
            if isinstance(written, (ast.Attribute, ast.Name, ast.Call)) or (
                isinstance(written, (ast.Tuple, ast.List)) and written.elts
            ):
                continue
            default = Const(written.value) if isinstance(written, ast.Constant) else None
            if default and naming.DECODING_OPTION.fullmatch(parameter.arg):
                # A decoding cache is not used in training.
                named[parameter.arg] = Const(False if parameter.arg.startswith("use_") else None)
                continue
            kind = dotted(parameter.annotation) if parameter.annotation else ""
            if kind in _PLAIN_TYPES or (default and default.value is not None):
                named[parameter.arg] = Plain(default=default)
                continue
            cls = self.run.lookup(kind) if build and kind in self.module.bindings else None
            if isinstance(cls, Class) and cls.network:
                named[parameter.arg] = self._build(cls)
                continue
            symbol = named[parameter.arg] = unknown(parameter.arg, grad)
            symbol.default = default
            symbol.storage.tensor = kind.endswith("Tensor")
        return Arguments([], named, exact=False)


def _compares(given: list[Symbol]) -> bool:
    """Whether these are the arguments of a loss: a prediction, then its target."""
    return len(given) > 1 and naming.PREDICTION.search(given[0].name) and naming.TARGET.search(given[1].name)


def _only_named_like_weights(refusal: Refusal) -> bool:
    return refusal.kind == "leaf" and not refusal.target.storage.leaf


def _outputs(value: AbstractValue, depth: int = 3) -> list[AbstractValue]:
    """The result's tensors, out of whatever dictionaries and records hold them."""
    found = [value]
    for _, option in options(value) if depth else ():
        if isinstance(option, Table) or (isinstance(option, Instance) and not option.cls.network):
            parts = option.entries.values() if isinstance(option, Table) else option.attributes.values()
            found += [output for part in parts for output in _outputs(part, depth - 1)]
    return found


def _keeps_graph(run: Statements, instance: Instance, depth: int = 3) -> bool:
    for _, value in (option for held in instance.attributes.values() for option in options(held)):
        if isinstance(value, Instance):
            if depth and _keeps_graph(run, value, depth - 1):
                return True
        elif any(symbol.node or symbol.storage.node for _, symbol in run.tape.symbols(value)):
            return True
    return False


def _threaded_state(run: Statements, arguments: Arguments, result: AbstractValue) -> dict[str, AbstractValue]:
    """The state that a recurrent step wrote in place and handed back, as the argument of its next call."""
    names = [name for name in list(arguments.named)[1:] if naming.KEPT_STATE.search(name)]
    pairs = [option for _, option in options(result) if isinstance(option, Items) and len(option.values) == 2]
    for state in (pair.values[1] for pair in pairs if len(names) == 1):
        if any(symbol.storage.node is not None for _, symbol in run.tape.symbols(state)):
            return {names[0]: state}
    return {}
