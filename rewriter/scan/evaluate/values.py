"""What the analysis knows about a Python value, and about the autograd graph behind a tensor.

The busiest callers pass fields by position, which is quicker than by keyword, so the order of the fields matters.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from rewriter.scan.modules import SourceModule
    from rewriter.tables.operations import LayerKind

Guard = int
"""The branch conditions under which something happens, as bits: see `Paths`."""

# Whether a tensor needs a gradient. A fault that rests on MAYBE is never confident.
NO: Final = 0
MAYBE: Final = 1
YES: Final = 2

Def = ast.FunctionDef | ast.AsyncFunctionDef


class AbstractValue:
    __slots__ = ()


@dataclass(slots=True, eq=False, repr=False)
class Namespace:
    """One call of a function, or a module's top level."""

    module: SourceModule
    scope: str
    names: dict[str, AbstractValue]
    outer: Namespace | None = None
    caller: Spot | None = None
    function: AbstractFunction | None = None
    receiver: AbstractValue | None = None
    depth: int = 0
    shared: frozenset[str] = frozenset()
    """Names declared `global` or `nonlocal`."""
    yields: list[AbstractValue] | None = None
    route: tuple[ast.AST, ...] = ()
    """The calls that led here, which only a loop can repeat."""


@dataclass(slots=True, eq=False, repr=False)
class Spot:
    frame: Namespace
    at: ast.stmt | ast.expr

    def stack(self) -> list[Spot]:
        """The calls that led here and then this place, outermost first."""
        places = [self]
        while (caller := places[-1].frame.caller) is not None:
            places.append(caller)
        return places[::-1]


@dataclass(slots=True, eq=False, repr=False)
class AbstractChange:
    """A write to memory, an optimizer's step, or the backward that freed a node."""

    place: Spot
    guard: Guard
    time: int
    sure: bool = True
    built: Spot | None = None
    """Where the layer with `inplace=True` that made this write was built."""
    guessed: frozenset[AbstractStorage] | None = None
    """For an optimizer of unknown ownership: every leaf that it may have stepped."""


@dataclass(slots=True, eq=False, repr=False)
class AbstractStorage:
    """Memory and its version counter, shared by a tensor and its views."""

    tensor: bool = False
    """Known to be a tensor's (or an array's), so that `+=` writes instead of rebinding."""
    leaf: bool = False
    grad: int = NO
    name: str = ""
    node: Node | None = None
    """The graph that in-place writes have attached."""
    changes: list[AbstractChange] = field(default_factory=list)
    has_grad: bool = False
    presumed: bool = False
    """Taken for the weights of a network whose source was not found."""
    saver: Node | None = None
    """The latest operation that is sure to have saved it."""
    twin: AbstractValue | None = None
    """What this may be the very memory of, as the result of a dropout is its input at rate 0."""
    may_be_leaf: bool = False
    """The output of an unknown embedding, which a hook makes a leaf for gradient checkpointing."""


@dataclass(slots=True, eq=False, repr=False)
class AbstractSave:
    storage: AbstractStorage
    version: int
    guard: Guard
    sure: bool


@dataclass(slots=True, eq=False, repr=False)
class Binding:
    """The name under which a graph was kept."""

    place: Spot
    target: ast.expr
    attribute: bool
    name: str


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """One operation in the autograd graph."""

    operation: str
    place: Spot
    guard: Guard
    time: int
    inputs: list[Node]
    leaves: list[AbstractStorage]
    saves: list[AbstractSave]
    holds: int = NO
    """Whether it keeps tensors that a backward frees."""
    sure: bool = True
    freed: AbstractChange | None = None
    visited: int = 0
    """When a backward last ran through it."""
    reported: bool = False
    binding: Binding | None = None
    listed: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Symbol(AbstractValue):
    """A tensor, or any value that is not understood and so may be a tensor, a network or an optimizer."""

    storage: AbstractStorage
    grad: int = NO
    node: Node | None = None
    name: str = ""
    parent: Symbol | Instance | None = None
    attributes: dict[str, AbstractValue] | None = None
    weights: AbstractStorage | None = None
    """Its parameters, once it has been used as a network."""
    members: tuple[AbstractStorage, ...] = ()
    """For the element of `parameters()`: all the leaves that it stands for."""
    default: AbstractValue | None = None
    detached: bool = False
    untracked: bool = False
    """Reached through `.data`: writes leave the version counter alone."""
    loose: bool = False
    """Shares `storage` only for some dtypes, devices or strides."""
    strided: bool = False
    sibling_of: str = ""
    """The call that returned this view together with others."""

    def needs_grad(self) -> int:
        return self.grad if self.detached or self.grad > self.storage.grad else self.storage.grad


@dataclass(slots=True, eq=False, repr=False)
class Const(AbstractValue):
    value: object


@dataclass(slots=True, eq=False, repr=False)
class Plain(AbstractValue):
    """An unknown number, string or shape: never a tensor."""

    turn: int | None = None
    """For a loop counter: which of the loop's turns it belongs to."""
    start: object = None
    last: bool = False
    default: AbstractValue | None = None


@dataclass(slots=True, eq=False, repr=False)
class Truth(AbstractValue):
    """A condition: the guards under which it holds and fails. None means never."""

    true: Guard | None
    false: Guard | None


@dataclass(slots=True, eq=False, repr=False)
class Choice(AbstractValue):
    """One of several values, depending on the branches taken."""

    options: list[tuple[Guard, AbstractValue]]


@dataclass(slots=True, eq=False, repr=False)
class Items(AbstractValue):
    """A list, tuple or other sequence. Unless `exact`, `values` is a sample of it, in order."""

    values: list[AbstractValue]
    exact: bool = True
    guards: dict[int, Guard] | None = None
    """By position: the conditions under which an item was appended."""
    born: Guard = 0
    sequential: bool = False
    """An `nn.Sequential`: calling it calls its items."""
    time: int = 0
    fields: tuple[str, ...] = ()
    """The names of a named tuple's items."""


@dataclass(slots=True, eq=False, repr=False)
class Table(AbstractValue):
    """A dictionary. An unknown key is stored as the value that stood for it."""

    entries: dict[object, AbstractValue]
    exact: bool = True
    factory: AbstractValue | None = None
    """Of a `defaultdict`."""


@dataclass(slots=True, eq=False, repr=False)
class AbstractLayer(AbstractValue):
    """An instance of a class in `torch.nn`."""

    name: str
    kind: LayerKind
    built: Spot
    weight: Symbol | None
    inplace: AbstractValue
    rate: AbstractValue | None = None
    """Of a dropout."""
    renormalises: bool = False
    """An embedding with `max_norm`, whose lookups write its weight."""


@dataclass(slots=True, eq=False, repr=False)
class AbstractOptimizer(AbstractValue):
    leaves: list[AbstractStorage]
    exact: bool
    """Whether it owns all of `leaves` and nothing else."""


@dataclass(slots=True, eq=False, repr=False)
class AbstractFunction(AbstractValue):
    node: Def | ast.Lambda
    outer: Namespace
    scope: str
    owner: Class | None = None


@dataclass(slots=True, eq=False, repr=False)
class Class(AbstractValue):
    node: ast.ClassDef
    outer: Namespace
    scope: str
    members: dict[str, ast.stmt]
    lineage: list[Class]
    """Itself and its base classes in the project, in lookup order."""
    foreign: list[str]
    """The dotted names of its base classes outside the project."""
    network: bool


@dataclass(slots=True, eq=False, repr=False)
class Instance(AbstractValue):
    cls: Class
    attributes: dict[str, AbstractValue]
    base: AbstractLayer | Items | None = None
    """What it inherits from a layer or container of `torch.nn`."""
    weights: AbstractStorage | None = None


@dataclass(slots=True, eq=False, repr=False)
class Super(AbstractValue):
    instance: Instance
    after: Class


@dataclass(slots=True, eq=False, repr=False)
class Partial(AbstractValue):
    """A bound method or a `functools.partial`."""

    callee: AbstractValue
    arguments: Arguments


@dataclass(slots=True, eq=False, repr=False)
class Imported(AbstractValue):
    """A module or package of the project, by its path without a suffix."""

    path: str


@dataclass(slots=True, eq=False, repr=False)
class Foreign(AbstractValue):
    """Something imported from outside the project, or a builtin, by its dotted name."""

    name: str


@dataclass(slots=True, eq=False, repr=False)
class Arguments:
    positional: list[AbstractValue]
    named: dict[str, AbstractValue] = field(default_factory=dict)
    exact: bool = True
    """False after a `*` or `**` of something unknown."""
    guards: dict[int, Guard] | None = None
    """By position: the conditions under which a starred item is there."""

    def get(self, position: int | None, name: str) -> AbstractValue | None:
        if position is not None and position < len(self.positional):
            return self.positional[position]
        return self.named.get(name)

    def all(self) -> list[AbstractValue]:
        return [*self.positional, *self.named.values()] if self.named else self.positional.copy()

    def after(self, first: AbstractValue) -> Arguments:
        return Arguments([first, *self.positional], self.named, self.exact)


NONE: Final = Const(None)
TRUE: Final = Const(True)
FALSE: Final = Const(False)


def unknown(name: str = "", grad: int = NO) -> Symbol:
    return Symbol(AbstractStorage(), grad, None, name)


def constant_tensor() -> Symbol:
    return Symbol(AbstractStorage(True))


def leaf(name: str = "", grad: int = YES) -> Symbol:
    return Symbol(AbstractStorage(True, True, grad, name))


def options(value: AbstractValue) -> list[tuple[Guard, AbstractValue]]:
    return value.options if type(value) is Choice else [(0, value)]


def flag(value: AbstractValue | None) -> bool | None:
    """A switch such as `inplace=`: its value, else its parameter's default, else None."""
    if value is None:
        return False
    if isinstance(value, (Symbol, Plain)) and value.default is not None:
        value = value.default
    return bool(value.value) if isinstance(value, Const) else None
