"""The one type that stands for tensors, data, settings and everything imported from outside the project."""

from __future__ import annotations

import copy
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from ....tables import naming
from ...trace.calls import SAMPLE
from . import smooth, world
from .world import FEW, MANY

_SAME_FOR_EACH_BATCH = ("size", "device", "dtype")
_MOST_ITEMS = 4096
"""Of a list, such as a replay buffer that starts with a million blanks."""

Kind = Literal[
    "tensor",  # known to be a tensor: in-place operators write to it
    "data",  # unknown, and different from one update to the next
    "setting",  # unknown and constant: an option, an imported name, an object built from those
    "size",  # the length of something unknown
]


@dataclass
class Known:
    """What is known of a value. Kept apart, so that the value's own attributes are all the user's."""

    kind: Kind
    name: str = ""
    age: int = 0
    """Which draw of its source the data came from; it decides the truth of a flag such as `done`."""
    number: float | None = None
    """What a setting computed from others comes to, with `FEW` for each unknown."""
    is_computed: bool = False
    """Data whose numbers come from other values, and not from its name."""
    truth: Callable[[], bool] | None = None
    is_row: bool = False
    """It came from iterating over a tensor, which gives views that autograd does not let anyone write."""
    is_piece: bool = False
    """It is one of the results of `chunk` or `split`. Unlike these stand-ins, the real ones do not overlap."""
    may_be: Literal["", "list", "anything"] = ""
    """Of a made-up input that no use has shown to be a tensor. Writing to it might be no write at all."""
    is_gradient: bool = False
    """It is a result of `autograd.grad`, or a product with one. Its sum is an inner product, and must be exact."""
    imported: bool = False
    is_built: bool = False
    """A package's class gave it, so it is not `None`."""
    owner: StandIn | None = None
    member: str = ""
    members: dict[str, Any] = field(default_factory=dict)
    items: Any = None
    """What iterating gives, where that is known: the iterable inside a progress bar."""
    stacked: tuple[StandIn, ...] = ()
    split: Callable[[int], StandIn | None] | None = None
    """Computes one of the results of the unknown call that gave this value."""
    network: Any = None
    optimizer: Any = None
    entered: list[Any] = field(default_factory=list)
    """The grad modes of the `with` blocks that it has opened."""
    zeroed: bool = False
    """Its `zero_grad` has been called."""
    handed: tuple[Any, ...] = ()
    """The modules that were passed to the unknown call that gave this value."""


class StandIn:
    """Its operators are attached by `operators`, which needs the rest of the package."""

    # Outside `__dict__`, where the tracer would find names that the real program does not have.
    __slots__ = ("__dict__", "__weakref__", "facts")
    facts: Known

    def __new__(cls, facts: Known, tensor: torch.Tensor | None = None) -> StandIn:
        world.current().on_value()
        value = super().__new__(cls)
        object.__setattr__(value, "facts", facts)
        vars(value)["__wrapped_tensor__"] = tensor
        return value

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing, since the project calls it too: `UnknownBase.__init__(self, size)`."""

    def make_tensor(self) -> torch.Tensor:
        if is_constant(self):
            return smooth.number(smooth.coefficient(self.facts.name, 0.4, 0.9))
        return smooth.sample(f"{self.facts.name}@{self.facts.age}")

    def __hash__(self) -> int:
        """Not its address, or a set of stand-ins would have another order in each run."""
        if is_constant(self) and self.facts.name in _SAME_FOR_EACH_BATCH:  # so that a cache with this key is hit
            return smooth.seed(self.facts.name)
        serial: int = vars(self).get("__serial__") or vars(self).setdefault(
            "__serial__", world.current().count("hashes")
        )
        return serial

    def __repr__(self) -> str:
        return self.facts.name or "tensor"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __bool__(self) -> bool:
        facts = self.facts
        if facts.truth is not None:
            return facts.truth()
        if facts.kind in ("tensor", "data"):
            world.current().guesses.append(("flag", facts.name))
            return is_due(facts.age)
        if facts.number is not None:
            return bool(facts.number)
        return world.current().choose(facts.name, not naming.USUALLY_OFF.search(facts.member or facts.name))

    def __index__(self) -> int:
        return int(number_of(self)) if is_constant(self) else 0

    def __int__(self) -> int:
        return int(number_of(self))

    def __float__(self) -> float:
        return float(number_of(self))

    def __len__(self) -> int:
        return len(self.facts.stacked) or FEW

    def __iter__(self) -> Iterator[Any]:
        return iter(self.facts.items) if self.facts.items is not None else self._items()

    def _items(self) -> Iterator[StandIn]:
        position = 0
        while position < (MANY if world.current().stretched and not is_tensor(self) else len(self)):
            item = part(self, position) if self.facts.kind in ("tensor", "size") else next(self)
            item.facts.is_row = is_tensor(self)
            yield item
            position += 1

    def __next__(self) -> StandIn:
        return draw(f"{self.facts.name}[]")

    def __enter__(self) -> StandIn:
        self.facts.entered.append(world.current().grad_mode(self.facts.name.partition("(")[0]))
        self.facts.entered[-1].__enter__()
        return self

    def __exit__(self, *raised: object) -> None:
        self.facts.entered.pop().__exit__(None, None, None)

    def __copy__(self) -> StandIn:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> StandIn:
        if not is_tensor(self):
            name = f"copy of {self.facts.name}" if is_constant(self) else self.facts.name
            given = self.facts.members.items()
            members = {key: it for key, it in given if not (isinstance(it, StandIn) and it.facts.owner is self)}
            facts = replace(self.facts, name=name, members=members, network=None)
            facts.network = copy.deepcopy(self.facts.network, memo)
            return StandIn(facts, vars(self)["__wrapped_tensor__"])
        real = tensor_of(self)
        return wrap(copy.deepcopy(real, memo) if real.is_leaf else real.detach().clone(), self.facts.age)


class HoldsValues:
    """An object, such as a distribution, that an unknown call depends on through the values inside it."""

    __values__: Sequence[StandIn] = ()


def is_due(age: int) -> bool:
    return age > 0 and age % (2 * FEW + 1 if world.current().plan.rare_flags else FEW) == 0


def is_tensor(thing: object) -> bool:
    return isinstance(thing, StandIn) and thing.facts.kind == "tensor"


def is_constant(thing: object) -> bool:
    return isinstance(thing, StandIn) and thing.facts.kind in ("setting", "size")


def show_tensor(thing: object) -> None:
    """It has been used as only a tensor can be."""
    if isinstance(thing, StandIn):
        thing.facts.may_be = ""


def is_parameter(thing: object) -> bool:
    return isinstance(thing, StandIn) and isinstance(vars(thing)["__wrapped_tensor__"], torch.nn.Parameter)


def words_for(value: StandIn) -> list[str]:
    """What the project's settings files have under the key of an unknown setting."""
    path, named = value.facts.name.removesuffix(".lower()").split("."), world.current().plan.named
    return named.get(".".join(path[-2:]), named.get(path[-1], [])) if is_constant(value) else []


def number_of(value: StandIn) -> float:
    if value.facts.number is not None:
        return value.facts.number
    return FEW if is_constant(value) else 0.5


def tensor_of(value: StandIn) -> torch.Tensor:
    """The real tensor. That of an unknown follows from its name, and is made when first needed."""
    tensor: torch.Tensor | None = vars(value)["__wrapped_tensor__"]
    if tensor is None:
        tensor = vars(value)["__wrapped_tensor__"] = value.make_tensor()
    return tensor


def wrap(tensor: torch.Tensor, age: int = 0) -> StandIn:
    return StandIn(Known("tensor", age=age), tensor)


def setting(name: str, number: float | None = None, *, imported: bool = False) -> StandIn:
    name = smooth.without_addresses(name)
    if len(name) > 160:  # A running total would otherwise grow a name without end.
        name = f"{name[:60]}~{smooth.seed(name):x}"
    if number is not None and not (math.isfinite(number) and abs(number) < 1e12):
        number = None
    return StandIn(Known("setting", name, number=number, imported=imported))


def size(number: int = FEW) -> StandIn:
    return StandIn(Known("size", "size", number=number))


def draw(source: str) -> StandIn:
    """The next piece of data from a source. Each source counts for itself, so an edit elsewhere shifts nothing."""
    return StandIn(Known("data", source, age=world.current().count(f"draw {source}")))


def parameter(tensor: torch.Tensor, requires_grad: bool = True) -> StandIn:
    real = torch.nn.Parameter(tensor, requires_grad)
    world.current().parameters.append(real)
    return wrap(real)


def select(tensor: torch.Tensor, key: str | int) -> torch.Tensor:
    view = smooth.view(tensor, key)
    if isinstance(key, int) and view.grad_fn is not None:
        marks: Any = view.grad_fn.metadata
        marks[SAMPLE] = True  # The tracer would know a real `x[i]` by its operation.
    return view


def part(value: StandIn, key: str | int) -> StandIn:
    """An item or a field: a view of a tensor, and otherwise a further unknown."""
    facts = value.facts
    if facts.kind == "tensor":
        known = Known("tensor", age=facts.age, is_piece=facts.is_piece, may_be="anything" if facts.may_be else "")
        return StandIn(known, select(tensor_of(value), key))
    name = f"{facts.name}.{key}" if isinstance(key, str) else f"{facts.name}[{key}]"
    if facts.kind == "data":
        numbers = smooth.view(tensor_of(value), key).clone() if facts.is_computed else None
        return StandIn(Known("data", name, facts.age, is_computed=facts.is_computed), numbers)
    return size() if facts.kind == "size" else setting(name, imported=facts.imported)


def values_in(thing: object) -> list[StandIn]:
    """The values in an argument, however nested."""
    if isinstance(thing, StandIn):
        return [thing]
    if isinstance(thing, dict):
        thing = list(thing.values())
    elif isinstance(thing, HoldsValues):
        thing = thing.__values__
    found: list[StandIn] = []
    for item in itertools.islice(thing, _MOST_ITEMS) if isinstance(thing, (list, tuple, deque)) else ():
        if type(item) is StandIn:
            found.append(item)
        elif item is not None and type(item) not in (int, float, bool, str):
            found += values_in(item)
    return found


def derived(tensor: torch.Tensor, sources: list[StandIn], *, known_tensor: bool = False) -> StandIn:
    """A result, which is known to be a tensor if one of its sources is."""
    if known_tensor or any(map(is_tensor, sources)) or tensor.requires_grad:
        return wrap(tensor, max([0, *[source.facts.age for source in sources]]))
    return as_data(tensor, sources)


def as_data(tensor: torch.Tensor, sources: list[StandIn]) -> StandIn:
    """A result that has left torch, as from `item()` or NumPy."""
    name = next((source.facts.name for source in sources if source.facts.kind == "data"), "data")
    age = max((source.facts.age for source in sources), default=0)
    return StandIn(Known("data", name, age, is_computed=True), tensor.detach().clone())
