"""The state of one walk through the code, shared by the parts that give Python and torch their meaning."""

from __future__ import annotations

import ast
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial

from rewriter.scan.autograd.tape import Tape
from rewriter.scan.evaluate.paths import Paths
from rewriter.scan.evaluate.values import AbstractValue, Arguments, Choice, Namespace, Plain
from rewriter.scan.modules import Library, SourceModule

START = ast.Pass(lineno=1, end_lineno=1, col_offset=-1)
"""Where a walk stands when it is outside the user's code."""


class OutOfFuel(Exception):
    """The walk has taken as many steps as it may."""


class Machine(ABC):
    def __init__(self, library: Library, module: SourceModule, fuel: int) -> None:
        self.library = library
        self.paths = Paths()
        self.top = Namespace(module, "", {})
        self.tape = Tape(self.paths, self.top, START)
        self.fuel = fuel
        self.fuel_at_last_layer = fuel + 1
        self.building = 0
        """How many constructors of networks are running."""
        self.positions = itertools.count()
        self.hooks: dict[AbstractValue, AbstractValue | None] = {}
        """Each module's latest forward hook. None is a backward hook, which wraps the module's output."""
        self._remembered: dict[Hashable, AbstractValue] = {}

    @abstractmethod
    def evaluate(self, node: ast.expr) -> AbstractValue: ...

    @abstractmethod
    def call(self, callee: AbstractValue, arguments: Arguments) -> AbstractValue: ...

    @abstractmethod
    def call_method(self, receiver: AbstractValue, name: str, arguments: Arguments) -> AbstractValue: ...

    @abstractmethod
    def attribute(self, value: AbstractValue, name: str) -> AbstractValue: ...

    @abstractmethod
    def set_attribute(self, owner: AbstractValue, name: str, value: AbstractValue) -> None: ...

    @abstractmethod
    def note_binding(self, target: ast.expr, value: AbstractValue, name: str, *, attribute: bool) -> None: ...

    def remember(self, key: Hashable, make: Callable[[], AbstractValue] = Plain) -> AbstractValue:
        """The same value for the same key, so that a repeated `step % 5` is one condition."""
        if key not in self._remembered:
            self._remembered[key] = make()
        return self._remembered[key]

    def each(self, value: AbstractValue, action: Callable[[AbstractValue], AbstractValue]) -> AbstractValue:
        """Apply `action` to each thing that `value` may be, under the conditions that make it so."""
        if not isinstance(value, Choice):
            return action(value)
        tape, guard = self.tape, self.paths.guard
        at = tape.at

        def arm(option: AbstractValue) -> AbstractValue:
            tape.at = at
            return action(option)

        result = self.paths.fork((condition, partial(arm, option)) for condition, option in value.options)
        self.paths.guard = guard
        return result or Plain()

    def subject(self) -> str:
        """The dotted name of what the current call is made on, for guesses that rest on names."""
        return dotted(self.tape.at)


def dotted(node: ast.AST) -> str:
    """The names in `a.b[i].c(x)`, as `a.b.c`."""
    parts: list[str] = []
    while isinstance(node, (ast.Call, ast.Attribute, ast.Subscript)):
        if isinstance(node, ast.Attribute):
            parts.append(node.attr)
        elif isinstance(node, ast.Subscript) and isinstance(key := getattr(node.slice, "value", None), str):
            parts.append(key)
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Name):
        parts.append(node.id)
    return ".".join(reversed(parts))
