"""What codemods may ask of the project's source. Each answer holds on every path, whether or not a run took it."""

from __future__ import annotations

from collections.abc import Collection, Set
from dataclasses import dataclass
from typing import Protocol

from rewriter.protocol.hazard import Frame


@dataclass(frozen=True)
class Onlooker:
    """Something besides the writer that may see a write."""

    how: str
    """Completes "the tensor ..."."""
    place: tuple[str, int]
    is_named: bool = False
    """The source shows it. Otherwise it could only not be ruled out."""


class Facts(Protocol):
    """Each `Frame` is the exact place of an expression or a statement."""

    def onlooker(self, tensor: Frame, rebound: str = "", *, is_refused: bool = False) -> Onlooker | None:
        """Who would miss a write to the tensor, if only the variable `rebound` got the new value."""

    def onlooker_at(self, statement: Frame, variable: str) -> Onlooker | None:
        """The same, if the variable were bound to a copy just before the statement."""

    def onlooker_of_layer(self, built: Frame) -> Onlooker | None:
        """The same, for every use of an in-place layer."""

    def is_input_seen_after(self, call: Frame, writes: Collection[Frame]) -> bool:
        """The call's first argument is stored, or is read after the write whose stack is given, by a caller too."""

    def only_reads(self, call: Frame, argument: Frame) -> bool:
        """Nothing shows that the call writes, keeps or returns the argument, so a copy will do as well."""

    def may_promote(self, operand: Frame, target: str, *, was_number: bool) -> bool: ...

    def may_be_number(self, variable: Frame) -> bool: ...

    def may_be_a_list(self, variable: Frame) -> bool: ...

    def may_be_computed(self, variable: Frame) -> bool:
        """It has several possible values, and an operation gives one of them."""

    def optional_weights(self, optimizers: Collection[str]) -> set[str]:
        """The names that hold weights which these optimizers own only under some options."""

    def freezes_by_option(self) -> bool: ...

    def is_leaf(self, variable: Frame) -> bool:
        """Wherever its value comes from, it is made a leaf that needs a gradient."""

    def may_lack_an_index(self, variable: Frame) -> bool:
        """The source shows a place where it is given a generator, or something else that can only be iterated."""

    def may_be_lazy(self, variable: Frame) -> bool:
        """The source shows a place where it is given something that computes each item when asked for it."""

    def only_computes(self, call: Frame, *, whole: bool = True) -> bool:
        """Nothing shows that it draws random numbers or has an effect. Unless `whole`, its arguments do not count."""

    def is_changed_by_reading(self, statement: Frame) -> bool:
        """It may use up an iterator, or read a property or an item that draws random numbers or has an effect."""

    def is_differentiated(self, variable: Frame) -> bool:
        """On some path its function may ask `autograd.grad` for a gradient with respect to it."""

    def only_sets_a_mode(self, manager: Frame) -> bool:
        """The item of a `with` is known to be one like `autocast`, which may be entered again."""

    def is_known(self, call: Frame) -> bool: ...

    def is_called_repeatedly(self, inside: Frame) -> bool:
        """A caller of the function, or a caller of that, runs it twice or in a loop that has no backward."""

    def runs_layers(self, call: Frame) -> bool: ...

    def disturbs(self, statement: Frame, computation: Frame) -> bool:
        """The computation may give another result after the statement, for a reason other than new weights."""

    def is_used_outside(self, inside: Frame, attribute: str) -> bool:
        """Code outside the class around `inside` may use this attribute of an instance."""

    def is_reset_elsewhere(self, inside: Frame, name: str) -> bool:
        """Another function assigns or deletes this attribute of the class around `inside`, or clears its cache."""

    def may_draw(self, statement: Frame) -> bool: ...

    def setters(self, attributes: Set[str]) -> list[str]:
        """The methods without arguments that set or empty these attributes of `self`, and change nothing else."""

    def is_hook_output(self, statement: Frame, variable: str) -> bool:
        """The variable is the `output` of a function that serves only as a forward hook, and nothing else has it."""

    def is_total_reported(self, statement: Frame, variable: str, losses: Collection[Frame]) -> bool:
        """A line below the statement may read the variable, or a function other than those around `losses`."""

    def is_read_elsewhere(self, file: str, name: str) -> bool:
        """Another file mentions a variable or an attribute of this name."""

    def touches_weights(self, statement: Frame) -> bool: ...
