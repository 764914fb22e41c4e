"""Follows calls into the project's functions and classes."""

from __future__ import annotations

import ast
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache

from rewriter.scan.autograd import networks
from rewriter.scan.evaluate import foreign
from rewriter.scan.evaluate.names import inherits
from rewriter.scan.evaluate.objects import Objects, decorators
from rewriter.scan.evaluate.paths import Junction
from rewriter.scan.evaluate.values import (
    MAYBE,
    NONE,
    YES,
    AbstractFunction,
    AbstractLayer,
    AbstractOptimizer,
    AbstractValue,
    Arguments,
    Choice,
    Class,
    Const,
    Foreign,
    Instance,
    Items,
    Namespace,
    Partial,
    Symbol,
    Table,
    unknown,
)
from rewriter.scan.modules import Library, SourceModule
from rewriter.tables import naming
from rewriter.tables.operations import NOTHING

MOST_DEPTH = 16
MOST_CLASSES_TRIED = 2
# Steps for building or calling a network, and each of its direct parts. Once the whole has used up its own, a
# part still gets a little, so that a small head is understood after a large backbone.
FUEL_FOR_A_NETWORK = 5_000
FUEL_FOR_A_PART = 2_500
FUEL_FOR_A_LATE_PART = 200
FUEL_FOR_A_DETOUR = 250
FUEL_FOR_ALL_DETOURS = 1_500
# A walk earns steps for each function that it meets. When it has spent them, a loop that it knows gets one turn.
FUEL_EARNED_AT_START = 1_000
FUEL_EARNED_PER_LINE = 4

_ABOUT_TRAINING = re.compile(r"nn\.[A-Z]|optim\w*\.|\.parameters\(|\.detach|\.clear\(|[Nn]et\w*\(|[Mm]odel\(")
TENDS_STATE = re.compile(
    r"detach|\.data\b|clear\(|del |= (?:\[\]|None\n)|requires_grad|zero_grad|\.step\(|reset|init_(?:hidden|state)"
)
_DETACHES = re.compile("detach")
_CHORES = re.compile(r"open\(|logging\.|add_argument|os\.(?:path|makedirs)|plt\.|\.split\([\"']")
_TENSORS = re.compile("torch|yield")
WITHOUT_GRAPH = re.compile(r"no_?grad|inference_mode")
_YIELD = re.compile(r"yield(?<=[ (]yield)\b")


class Calls(Objects):
    def __init__(self, library: Library, module: SourceModule, fuel: int) -> None:
        super().__init__(library, module, fuel)
        self.entered: set[ast.AST] = set()
        self._met: set[ast.AST] = set()
        self._earned_until = fuel - FUEL_EARNED_AT_START
        self.allowed_until = fuel
        """With less fuel than this, it follows only the calls that train or that tend state."""
        self.returns: list[Junction] = []
        self._active: list[ast.AST] = []
        self._reserve: int | None = None
        self._network_reserve: int | None = None
        self._detour: int | None = None
        """The fuel that was left when the current detour began."""
        self._detours_left = FUEL_FOR_ALL_DETOURS
        self.trainers: Mapping[str, int] = {}
        """The names of the functions that lead to a backward, each with the number of calls on the way."""

    @abstractmethod
    def block(self, statements: Sequence[ast.stmt]) -> AbstractValue | None: ...

    def call(self, callee: AbstractValue, arguments: Arguments) -> AbstractValue:
        if type(callee) is Foreign:
            if callee.name.endswith(".__init__") and arguments.positional:
                return NONE
            return foreign.call(self, callee.name, arguments)
        if type(callee) is Partial:
            fixed = callee.arguments
            shift = len(fixed.positional)
            guards = {at + shift: guard for at, guard in arguments.guards.items()} if arguments.guards else None
            positional, named = fixed.positional + arguments.positional, fixed.named | arguments.named
            return self.call(callee.callee, Arguments(positional, named, fixed.exact and arguments.exact, guards))
        if type(callee) is AbstractFunction:
            return self._call_function(callee, arguments)
        if type(callee) is AbstractLayer:
            return networks.hooked(self, callee, arguments, networks.call_layer(self, callee, arguments))
        if type(callee) is Instance:
            return networks.hooked(self, callee, arguments, self.call_method(callee, "__call__", arguments))
        if type(callee) is Class:
            return self._construct(callee, arguments)
        if type(callee) is Choice:
            usable = self.paths.choose(option for option in callee.options if not isinstance(option[1], Const))
            if isinstance(usable, Choice) and all(isinstance(option, Class) for _, option in usable.options):
                # The classes of a registry are alike, and each is also walked where it is defined.
                usable = Choice(usable.options[:MOST_CLASSES_TRIED])
            return self.each(usable, lambda option: self.call(option, arguments))
        if isinstance(callee, Items) and callee.values and arguments.positional:
            result = networks.call_sequence(self, callee, arguments.positional[0])
        elif isinstance(callee, Symbol):
            result = networks.call_unknown(self, callee, arguments)
        else:
            result = self.tape.apply("a call", NOTHING, arguments.all(), tensor=False)
            networks.guess_output(self, result, self.subject().rpartition(".")[2])
        return networks.hooked(self, callee, arguments, result)

    def _construct(self, cls: Class, arguments: Arguments) -> AbstractValue:
        if ".optim." in " ".join(cls.foreign):
            return networks.parameters_in(self, arguments.get(0, "params") or NONE)
        if inherits(cls, "Function"):
            return unknown()
        instance = Instance(cls, {})
        constructor = self.class_member(cls, "__init__")
        if isinstance(constructor, AbstractFunction):
            arguments = arguments.after(instance)
            if not self._follows(constructor, arguments):
                return unknown()
            self.building += cls.network
            self._enter(constructor, arguments)
            self.building -= cls.network
        elif cls.network:
            self.initialise_base(instance, arguments)
        else:
            fields = [
                name
                for owner in reversed(cls.lineage)
                for name, member in owner.members.items()
                if isinstance(member, ast.AnnAssign)
            ]
            for position, name in enumerate(fields):
                instance.attributes[name] = arguments.get(position, name) or unknown(name)
        return instance

    def is_hurried(self) -> bool:
        """Whether code that has been walked before deserves less care now."""
        return self.fuel < self._earned_until or self._detour is not None or not self.tape.recording

    def _follows(self, function: AbstractFunction, arguments: Arguments) -> bool:
        if len(self._active) >= MOST_DEPTH or self._active.count(function.node) > 2:
            return False
        name = function.scope.rpartition(".")[2]
        if self.building and naming.FILLS_WEIGHTS.fullmatch(name) and self._is_walked_elsewhere(function):
            return False
        if naming.NEVER_TRAINS.match(name) and name not in self.trainers and not self._takes_a_graph(arguments):
            return False
        if self.fuel < self.allowed_until:
            return self._is_essential(function, name)
        if self._reserve is not None and self.fuel < self._reserve:
            return False
        if self._network_reserve is not None and self.fuel < self._network_reserve - FUEL_FOR_A_NETWORK:
            return False
        if function.owner is None and self._is_chore(function, arguments):
            return False
        is_repeat = self.building and function.node in self._met
        affordable = (self._detours_left > 0 and not is_repeat) or _length(function) < 12
        if self._detour is not None:
            affordable &= self.fuel > min(self._detour, self.fuel_at_last_layer) - FUEL_FOR_A_DETOUR
        return affordable or self._matters(function, arguments)

    def _takes_a_graph(self, arguments: Arguments) -> bool:
        return any(symbol.node for value in arguments.all() for _, symbol in self.tape.symbols(value))

    def _is_walked_elsewhere(self, function: AbstractFunction) -> bool:
        """Earlier in this walk or, if it is called from its own file, by the walks that start there."""
        module = function.outer.module
        return function.node in self._met or (module is self.tape.frame.module and module is not self.top.module)

    def _is_essential(self, function: AbstractFunction, name: str) -> bool:
        module, is_new = function.outer.module, function.node not in self._met
        if name in self.trainers:
            return is_new or self.trainers[name] == 1
        if is_new and module is self.top.module:
            return True
        return not self.building and _length(function) < 12 and module.matches(function.node, TENDS_STATE)

    def _is_chore(self, function: AbstractFunction, arguments: Arguments) -> bool:
        """Whether it only handles files, logs or options."""
        module = function.outer.module
        return (
            module.matches(function.node, _CHORES)
            and not module.matches(function.node, _TENSORS)
            and not self._matters(function, arguments)
        )

    def _matters(self, function: AbstractFunction, arguments: Arguments) -> bool:
        """Whether a call plainly has to do with training. Any other is a detour, and is followed only briefly."""
        if function.scope.rpartition(".")[2] in self.trainers:
            return True
        for value in arguments.all():
            if type(value) in (AbstractLayer, AbstractOptimizer) or (type(value) is Instance and value.cls.network):
                return True
            if self.tape.needs_grad(value) == YES:
                return True
        return function.outer.module.matches(function.node, _ABOUT_TRAINING)

    def _call_function(self, function: AbstractFunction, arguments: Arguments) -> AbstractValue:
        receiver = arguments.positional[0] if function.owner and arguments.positional else None
        network = receiver if isinstance(receiver, Instance) and receiver.cls.network else None
        name = function.scope.rpartition(".")[2]
        if network is not None and name == "forward" and not self.tape.recording:
            return unknown()
        if self._follows(function, arguments):
            return self._enter(function, arguments)
        is_skipped = name in self.trainers and name != "forward"
        if is_skipped or function.node in self._active or function.outer.module.matches(function.node, _DETACHES):
            return unknown()
        if network is not None and name == "forward":
            return networks.call_opaque(self, network, arguments.all()[1:], network.cls.node.name)
        result = self.tape.apply("a call", NOTHING, arguments.all(), tensor=False)
        if result.node is not None:
            result.node.sure = False
        return result

    def _enter(self, function: AbstractFunction, arguments: Arguments) -> AbstractValue:
        tape, node = self.tape, function.node
        module = function.outer.module
        frame = Namespace(
            module, function.scope, self._bind(function, arguments), function.outer, tape.place(), function
        )
        frame.depth, frame.route = tape.frame.depth + 1, (*tape.frame.route, tape.at)
        if node not in self._met:
            self._met.add(node)
            self._earned_until = min(self._earned_until, self.fuel) - FUEL_EARNED_PER_LINE * _length(function)
        if function.owner is not None and arguments.positional:
            frame.receiver = arguments.positional[0]
        saved = tape.frame, tape.at, tape.recording, tape.doubtful, self._reserve
        whole = self._network_reserve
        if self._reserve is None and _is_part_of_network(frame):
            if whole is None:
                self._network_reserve = self.fuel - FUEL_FOR_A_NETWORK
            else:
                self._reserve = self.fuel - (FUEL_FOR_A_PART if self.fuel > whole else FUEL_FOR_A_LATE_PART)
        if (marks := decorators(function)) and any(map(WITHOUT_GRAPH.search, marks)):
            tape.recording = False
        if module.may_yield and module.matches(node, _YIELD):
            frame.yields = []
        tape.frame = frame
        before = self.paths.guard
        detour, fuel, began = self._detour, self.fuel, tape.time
        self._detour = None if self._matters(function, arguments) else detour or fuel
        self._active.append(node)
        self.returns.append(self.paths.junction(frame.names))
        try:
            ended = self.evaluate(node.body) if isinstance(node, ast.Lambda) else self.block(node.body)
            result = self.paths.join(self.returns[-1], ended)
        finally:
            self.returns.pop()
            self._active.pop()
            self._network_reserve = whole
            tape.frame, tape.at, tape.recording, tape.doubtful, self._reserve = saved
        if detour is None and self._detour is not None and self.fuel_at_last_layer > fuel:
            self._detours_left -= fuel - self.fuel
        self.paths.guard, self._detour = before, detour
        # A training function whose backward was not reached from here deserves a walk of its own.
        if tape.last_backward > began or function.scope.rpartition(".")[2] not in self.trainers:
            self.entered.add(node)
        if frame.yields:
            return Items(frame.yields, exact=False)
        return result or unknown()

    def _bind(self, function: AbstractFunction, arguments: Arguments) -> dict[str, AbstractValue]:
        signature = function.node.args
        skip = len(signature.posonlyargs) + len(signature.args)
        given = arguments.positional[:skip]
        names: dict[str, AbstractValue] = {}
        extra = arguments.named.copy()
        for position, (name, default) in enumerate(parameters_of(signature)):
            if name in extra:
                value = extra.pop(name)
            elif position < len(given):
                value = given[position]
            else:
                value = self._omitted(function, name, default, exact=arguments.exact)
            names[name] = value
            if type(value) is Symbol and not value.name and value.node is None and not value.storage.tensor:
                value.name = name
        if signature.vararg:
            guards = {at - skip: guard for at, guard in (arguments.guards or {}).items()}
            names[signature.vararg.arg] = Items(arguments.positional[skip:], arguments.exact, guards)
        if signature.kwarg:
            names[signature.kwarg.arg] = Table(dict(extra.items()), arguments.exact)
        return names

    def _omitted(
        self, function: AbstractFunction, name: str, default: ast.expr | None, *, exact: bool
    ) -> AbstractValue:
        if default is None:
            return unknown(name, MAYBE)
        if isinstance(default, ast.Constant):
            value = self.evaluate(default)
        else:
            value = self.inside(function.outer, lambda: self.evaluate(default))
        if exact or not isinstance(value, Const):
            return value
        omitted = unknown(name)
        omitted.default = value
        return omitted


@lru_cache(1024)
def parameters_of(signature: ast.arguments) -> list[tuple[str, ast.expr | None]]:
    """Each name with its default, in order, without `*args` and `**kwargs`."""
    ordered = signature.posonlyargs + signature.args
    defaults = [*[None] * (len(ordered) - len(signature.defaults)), *signature.defaults, *signature.kw_defaults]
    return [(it.arg, default) for it, default in zip(ordered + signature.kwonlyargs, defaults, strict=True)]


def _length(function: AbstractFunction) -> int:
    return (function.node.end_lineno or 0) - function.node.lineno


def _is_part_of_network(frame: Namespace) -> bool:
    receiver = frame.receiver
    return (
        isinstance(receiver, Instance)
        and receiver.cls.network
        and frame.scope.endswith((".forward", ".__init__"))
        and not inherits(receiver.cls, "LightningModule")
    )
