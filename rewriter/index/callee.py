"""All that one call may run, and which of it runs for certain: alternatives, lists and sequences of layers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from rewriter.index.definitions import Function

Layer = ast.Call | ast.ClassDef
Member = str | Layer | Function


@dataclass(frozen=True)
class Callee:
    operations: tuple[str, ...] = ()
    """Functions and methods of a library, by their last name."""
    layers: tuple[Layer, ...] = ()
    """Layers of `torch.nn`: where each is built, or a class that inherits its `forward` from one."""
    functions: tuple[Function, ...] = ()
    is_unknown: bool = False
    is_module: bool = False
    gives_a_record: bool = False
    """The attributes of its result are tensors that it has just made."""
    parts: tuple[Callee, ...] = ()
    """What it was put together from. The fields above cover all of them."""
    in_sequence: bool = False
    """The parts run one after another, and are not alternatives."""
    is_list: bool = False
    is_optional: bool = False
    """A sequence may lack this part."""

    @property
    def members(self) -> tuple[Member, ...]:
        return *self.operations, *self.layers, *self.functions

    @property
    def alternatives(self) -> tuple[Callee, ...]:
        return self.parts if self.parts and not self.in_sequence else (self,)

    def always(self, holds: Callable[[Member], bool]) -> bool:
        """Does every way through it pass such a member?"""
        if self.in_sequence:
            return any(not part.is_optional and part.always(holds) for part in self.parts)
        if self.parts:
            return all(part.always(holds) for part in self.parts)
        return bool(self.members) and not self.is_unknown and all(map(holds, self.members))

    def up_to(self, holds: Callable[[Member], bool]) -> list[Member]:
        """The members that may run before one that `holds` has."""
        found = [] if self.parts else list(self.members)
        for part in self.parts:
            found += part.up_to(holds)
            if self.in_sequence and not part.is_optional and part.always(holds):
                break
        return found

    def known_ends(self) -> tuple[Callee, Callee]:
        """Of a sequence: what runs before its first unknown part, and what runs after its last."""
        unknown = [number for number, part in enumerate(self.parts) if part.is_unknown] or [0, len(self.parts)]
        return sequence(self.parts[: unknown[0]]), sequence(self.parts[unknown[-1] + 1 :])

    def picked(self) -> Callee:
        """What an index or a loop takes out of it."""
        return replace(self, is_list=False) if self.is_list else replace(self, parts=(), in_sequence=False)

    def thinned(self) -> Callee:
        """The same list or sequence, if any of its items may be left out."""
        if self.is_list:
            return listed([replace(item, is_optional=True) for item in self.alternatives])
        return sequence([replace(self.picked(), is_optional=True)])


UNKNOWN = Callee(is_unknown=True)


def either(callees: Iterable[Callee]) -> Callee:
    given = [callee for callee in callees if callee != Callee()]
    if len(given) == 1:
        return given[0]
    parts = [part for it in given for part in it.alternatives if part.members or part.is_unknown or part.in_sequence]
    return replace(_holding(parts), is_list=any(callee.is_list for callee in given))


def listed(items: Iterable[Callee]) -> Callee:
    """An item that has alternatives stays one item."""
    whole = (sequence([it]) if len(it.alternatives) > 1 and not it.is_list else it for it in items)
    return replace(either(whole), is_list=True)


def sequence(callees: Iterable[Callee]) -> Callee:
    """A list among them stands for its items."""
    return replace(_holding([p for it in callees for p in (it.alternatives if it.is_list else [it])]), in_sequence=True)


def _holding(parts: list[Callee]) -> Callee:
    return Callee(
        tuple(name for part in parts for name in part.operations),
        tuple(layer for part in parts for layer in part.layers),
        tuple(dict.fromkeys(function for part in parts for function in part.functions)),
        any(part.is_unknown for part in parts),
        any(part.is_module for part in parts),
        any(part.gives_a_record for part in parts),
        tuple(parts),
    )
