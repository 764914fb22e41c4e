"""Reading and writing a part of a stand-in."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from . import smooth, world
from .operations import may_copy, operand, writable
from .standard import ShortRange
from .value import StandIn, derived, is_constant, is_tensor, select, tensor_of, values_in


def _key(index: object) -> str | int | None:
    """A name for the part that an index selects; None for the whole."""
    if isinstance(index, int):
        return index
    if isinstance(index, tuple):
        keys = [_key(item) for item in index]
        return None if all(key is None for key in keys) else repr(keys)
    if isinstance(index, slice):
        bounds = (index.start, index.stop, index.step)
        return None if all(bound is None for bound in bounds) else repr([_key(bound) for bound in bounds])
    if isinstance(index, StandIn):
        if is_constant(index):
            return index.facts.name
        return math.floor(sum(smooth.magnitudes(tensor_of(index))) * 7 + 0.37)
    return None if index is None or index is Ellipsis else str(index)


def get_item(value: StandIn, index: object) -> StandIn:
    key = _key(index)
    real = tensor_of(value)
    selectors = [item for item in values_in(index) if not is_constant(item)]
    # An index from the data is a minibatch's, and picks no single sample.
    picked = real.view_as(real) if key is None else (smooth.view if selectors else select)(real, key)
    parts = index if isinstance(index, tuple) else (index,)
    is_listed = any(isinstance(part, (list, tuple, range, ShortRange)) for part in parts)
    is_open = is_tensor(value) and any(is_constant(part) and part.facts.number is None for part in parts)
    if selectors or is_listed or not is_tensor(value) or (is_open and may_copy()):
        picked = picked.clone()
        for selector in filter(is_tensor, selectors):
            picked = smooth.saving(picked, tensor_of(selector))
    return derived(picked, [value, *selectors])


def set_item(value: StandIn, index: object, item: object) -> None:
    source = operand(item)
    if not isinstance(source, Tensor):
        source = smooth.constant(source)
    if not is_tensor(value):  # An array: it takes no graph, and whatever was made from it keeps its numbers.
        mixed = smooth.blend("store", [tensor_of(value), source.detach()])
        value.facts.kind, value.facts.is_computed = "data", True
        value.facts.age = max(each.facts.age for each in [value, *values_in(item)])
        vars(value)["__wrapped_tensor__"] = mixed
        return
    key, real = _key(index), writable(value)
    value.facts.stacked = ()
    world.current().on_write(real)
    if key is not None:
        real = smooth.view(real, key)
        source = torch.add(smooth.scaled(real, 0.6), source, alpha=0.7)
    for selector in filter(is_tensor, values_in(index)) if source.requires_grad else ():
        source = smooth.saving(source, tensor_of(selector))
    real.copy_(smooth.fitted(source, real).clone())
