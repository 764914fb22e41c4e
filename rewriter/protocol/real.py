"""For a driver on real tensors: what its planner is told, and the plan that it makes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Optional, Union

from .report import Line

Hint = tuple[str, str]
"""An expression, and the file in whose namespace it is evaluated ("" for a literal)."""
Keys = list[Union[int, str]]


@dataclass(frozen=True)
class Subject:
    """A function to call, with what the project's call sites show about it."""

    file: str
    function: str
    level: int
    """How many callers lie between it and the suspect."""
    parts: list[str]
    """The classes on those inner levels."""
    makers: list[tuple[str, str]]
    """File and name of each class or factory that gives its `self`."""
    computed: list[str]
    """The parameters that may need a gradient, and in `shown` those of which the source shows it."""
    shown: list[str]
    given: dict[str, list[str]]
    is_called: bool
    same: dict[str, str]
    threaded: dict[str, Keys]
    is_repeated: bool
    untrained: list[int]
    readers: dict[str, Optional[list[Line]]]


@dataclass(frozen=True)
class RealBrief:
    fault: str
    work: float
    """What the search may spend."""
    levels: list[list[Subject]]
    """The code around the suspect, then its callers, outward."""
    lines: frozenset[Line]
    """Of the suspect's write."""
    blamed: frozenset[Line]
    """A hazard through any of these is the suspect's."""
    saved: Optional[Line]
    conditions: dict[str, list[str]]
    """By file, the names that decide whether the suspect and the calls that lead to it run."""
    hints: dict[str, list[Hint]]
    offered: dict[str, list[str]]
    frozen: frozenset[str]
    producer: str
    """The operation that a traceback names, which an option may choose by name."""


class ValueRecipe(NamedTuple):
    """How to make one value.

    kind     text                          file               shape
    default                                                   (the argument is left out)
    code     an expression                 whose names it uses
    tensor   how it is filled                                 its shape
    list                                                      (its length,)
    options  an object whose fields are made on demand
    layer    a stand-in for a network that the project does not define
    new      a class or function to call   where it is defined
    same     the path of another tensor
    result   how a stand-in reshapes                          (the width that it gives, how many tensors)
    """

    kind: Literal["default", "code", "tensor", "list", "options", "layer", "new", "same", "result"]
    text: str = ""
    file: str = ""
    shape: tuple[int, ...] = ()


Choices = Mapping[str, ValueRecipe]
"""By path: `self.width` for a constructor's argument, `call.x` for the call's, `self.config.depth` for a field."""


@dataclass(frozen=True)
class Stop:
    """An error, unrelated to the suspect, at which the call ends; the variables still in use are its result."""

    message: str
    variables: list[list[str]]
    """For each frame that `frames.callers` gives."""
    place: str


@dataclass(frozen=True)
class RealPlan:
    """What to build and call, and a value for everything that the code asks for."""

    file: str
    function: str
    choices: Choices
    computed: list[str]
    """The parameters whose tensors need a gradient."""
    threaded: dict[str, Keys]
    untrained: list[int]
    calls: int = 1
    updates: int = 1
    keep_state: bool = False
    """Whether tensors that the object keeps from one update to the next keep their graph."""
    train_parameters: bool = False
    """Whether the loss is formed from the parameters, for code that only sets them up."""
    read_arguments: list[tuple[str, str, str]] = field(default_factory=list)
    """File, function and parameter of each written argument that a caller is taken to read."""
    read_state: list[str] = field(default_factory=list)
    stop: Optional[Stop] = None
    frozen: list[str] = field(default_factory=list)
    """Parts that have nothing to train: attributes by their name, and stand-in layers by their path."""
