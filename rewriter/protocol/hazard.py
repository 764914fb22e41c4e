"""What a traced run saw. Every codemod takes this one type, whichever driver produced it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Optional

Kind = Literal[
    "overwritten",  # a saved tensor was written before its backward
    "leaf-write",  # a leaf that needs a gradient was written while autograd recorded
    "view-write",  # one of several views from one call was written
    "out-argument",  # an operation in a graph was given `out=`
    "stepped",  # a backward needs weights that an update has changed
    "freed",  # a backward needs a graph that an earlier one has freed
]


class Frame(NamedTuple):
    """The expression that was running in a project file. Columns count UTF-8 bytes, and may be unknown."""

    file: str
    line: int
    end_line: int
    column: Optional[int]
    end_column: Optional[int]
    function: str


Stack = tuple[Frame, ...]
"""Outermost call first."""


@dataclass(frozen=True)
class Save:
    """One place where autograd saved the tensor."""

    stack: Stack
    is_result: bool = False
    """The operation saved its own result, as `tanh` does, and not an operand."""
    aliases: tuple[str, ...] = ()
    """The variables that held the tensor there."""


@dataclass(frozen=True)
class Write:
    """An in-place operation."""

    operation: str = ""
    promotes: bool = False
    """Out of place, the result would have another dtype."""
    takes_numbers: bool = False
    """Its other operands were plain numbers or masks."""
    is_numpy: bool = False
    is_weight: bool = False
    """A refused write to a parameter."""
    module: Stack = ()
    """Where the `inplace=True` layer that wrote was built."""
    library: Optional[tuple[str, int, str]] = None
    """The path, line number and text, if an installed package wrote."""
    is_update: bool = False
    """A write to a leaf that is meant to last: an initialisation, or an update between two forwards."""
    is_option: bool = False
    """`inplace=True` asked for it, and the code goes on with the result."""


@dataclass(frozen=True)
class Holder:
    """A variable that held a tensor while an optimizer stepped."""

    stack: Stack
    """Ends in the frame where `expression` is valid."""
    expression: str
    nesting: tuple[str, ...] = ()
    """The containers between the expression and the tensor, such as `("list", "tuple")`."""


@dataclass(frozen=True)
class Crossing:
    """A tensor through which a backward enters the stale graph."""

    producer: Stack
    consumer: Stack
    holders: tuple[Holder, ...] = ()
    is_scalar: bool = False


@dataclass(frozen=True)
class Backward:
    """A backward call, and how to name there the parameters of the optimizer that steps next."""

    stack: Stack
    inputs: Optional[str] = None
    optimizers: tuple[str, ...] = ()
    """How to name those optimizers there; none unless each can be."""


@dataclass(frozen=True)
class StaleGraph:
    """The part of a backward's graph that was built before the update or the freeing backward."""

    built: tuple[Stack, ...] = ()
    """The operations between the loss and the invalid saved tensors, oldest first."""
    crossings: tuple[Crossing, ...] = ()
    needed_by: Backward = Backward(())
    earlier: Optional[Backward] = None
    """The backward that came before the change."""
    is_freed: bool = False
    is_outdated: bool = False
    """Weights that it was computed from have changed since."""
    is_needless: bool = False
    """The gradient that runs through it reaches no parameter of the next step, or is cleared before any step."""
    is_leaking: bool = False
    """But it reaches weights that have had their step, and is still there at their next one."""
    is_read: bool = False
    """The program itself looks at a `.grad` that it adds to."""
    is_discarded: bool = False
    """The backward's whole gradient is cleared before any step has taken it."""
    is_stored: bool = False
    """A loop consumes a different part of it in each iteration."""
    is_carried: bool = False
    """Each update hands a new piece of it to the next."""
    is_running_sum: bool = False
    """What it carries is an earlier backward's loss, in a total that began at zero and is still being added to."""
    is_cached: bool = False
    """It was built once, and round after round of a loop uses it."""
    is_restored: bool = False
    """It was built on trial weights, and the change put the earlier ones back."""
    is_target: bool = False
    """It is cached, and came from a forward of networks that the same loss also trains through a fresh one."""
    holds_old_value: bool = False
    """It is subtracted from, or divides, a fresh computation of the same quantity."""


@dataclass(frozen=True)
class Hazard:
    kind: Kind
    changed: Stack
    """The write, the step or the freeing backward. Empty if no line was seen to change the tensor."""
    saves: tuple[Save, ...] = ()
    backward: Stack = ()
    is_silent: bool = False
    """torch raises nothing, and computes the gradient from the changed values."""
    write: Write = Write()
    graph: StaleGraph = StaleGraph()

    @property
    def is_stale(self) -> bool:
        return self.kind in ("stepped", "freed")
