"""Knows which tensors are weights and, in a pinned run, holds them constant."""

from __future__ import annotations

import math
import os
import weakref
import zlib
from collections.abc import Iterable

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from ...protocol.codec import Sketch
from ..trace.tensors import address, fingerprint, sketch


class Weights:
    def __init__(self, *, pin: bool, shared_file: str | None) -> None:
        self.is_pinning = pin
        self.owned: set[int] = set()
        """The `id` of every tensor that an optimizer was given."""
        self._by_address: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        self._nudged: dict[int, torch.Tensor] = {}
        self._as_built: dict[int, Sketch] = {}
        self._shifts: dict[int, Sketch] = {}
        self._ordinals: dict[int, int] = {}
        self._registered: list[torch.Tensor] = []
        self._file = f"{shared_file}.{os.environ.get('RANK', 0)}" if pin and shared_file else None
        self._shared: dict[int, torch.Tensor] = {}
        self.was_initialised_late = False
        self.used_unowned: dict[int, torch.Tensor] = {}
        """Plain leaves that were in a graph before any backward. An optimizer may yet make them weights."""

    def install(self) -> None:
        if self._file is not None:
            register_module_parameter_registration_hook(lambda module, name, weight: self._register(weight))
            if os.path.exists(self._file):
                self._shared = torch.load(self._file, mmap=True, weights_only=True)

    def _register(self, weight: torch.Tensor) -> None:
        self._ordinals.setdefault(id(weight), len(self._registered))
        self._registered.append(weight)

    def own(self, weight: torch.Tensor) -> None:
        if self._file is not None and not isinstance(weight, torch.nn.Parameter):
            self._register(weight)
        self.owned.add(id(weight))
        if self.used_unowned.pop(id(weight), None) is not None:  # too late to nudge: something is derived from it
            self._nudged[id(weight)] = self._by_address[address(weight)] = weight
            self.was_initialised_late = True

    def is_weight(self, tensor: torch.Tensor) -> bool:
        if id(tensor) in self.owned or (isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad):
            return True
        return self._ordinals.get(id(tensor), -1) in self._shared  # pinned in an earlier run, and frozen since

    def use(self, weight: torch.Tensor) -> None:
        """A forward is about to read the weight."""
        is_new = self.is_pinning and id(weight) not in self._nudged
        earlier = self.behind(weight) if is_new else None
        self._by_address[address(weight)] = weight
        if is_new:
            self._nudged[id(weight)] = weight
            self._as_built[id(weight)] = _sample(weight)
            if earlier is not None and earlier is not weight and _same_numbers(earlier, weight):
                return  # a new Parameter around one that is nudged already
            shared = self._shared.get(self._ordinals.get(id(weight), -1))
            if shared is not None and shared.shape == weight.shape:
                weight.data.copy_(shared)
            elif weight.is_floating_point() and weight.layout == torch.strided and address(weight):
                _nudge(weight.data)

    def is_restored(self, weight: torch.Tensor, pin: torch.Tensor, *, by_copy: bool) -> bool:
        """Does the write that a pinned weight has just taken copy it back, or undo the write before it?"""
        if not weight.is_floating_point() or weight.layout != torch.strided:
            return False
        shift, last = sketch(weight.detach() - pin), self._shifts.pop(id(weight), ())
        if by_copy and (not any(shift) or _sample(weight) == self._as_built.get(id(weight))):
            return True
        # Also kept if it undoes one: where the same shift comes and goes, the first that was seen may be the undoing.
        self._shifts[id(weight)] = shift
        return len(last) == len(shift) and math.dist(last, [-each for each in shift]) < 0.01 * math.hypot(*shift)

    def trained(self, leaves: Iterable[torch.Tensor]) -> None:
        """Any leaf that receives a gradient may be updated by hand."""
        for leaf in leaves:
            self._by_address[address(leaf)] = leaf

    def behind(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """The weight in use whose memory `tensor` shares."""
        weight = self._by_address.get(address(tensor))
        return weight if weight is not None and address(weight) == address(tensor) != 0 else None

    def share(self) -> None:
        """A weight that is used and then initialised is pinned at a value that an edit may never see."""
        if self._file is not None and self.was_initialised_late and not os.path.exists(self._file):
            pins = {self._ordinals[key]: w.detach() for key, w in self._nudged.items() if key in self._ordinals}
            torch.save(pins, self._file)


def _sample(weight: torch.Tensor) -> Sketch:
    is_plain = weight.layout == torch.strided and address(weight)
    return sketch(weight.detach().reshape(-1)[:32] if is_plain else None)


def _same_numbers(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Of two tensors in one storage."""
    return (one.storage_offset(), one.numel()) == (other.storage_offset(), other.numel())


def _nudge(values: torch.Tensor) -> None:
    """Move off the initial weights, where a layer of zeros hides a cut gradient. Signs stay, for `log` and `sqrt`."""
    generator = torch.Generator().manual_seed(zlib.crc32(fingerprint(values).encode()))
    noise = torch.rand(values.shape, generator=generator, device="cpu").to(values)
    is_zero = values == 0
    if is_zero.any():
        offset = (2 * noise - 1) / values[0].numel() ** 0.5 if values.dim() > 1 else noise
        values.add_(offset * is_zero, alpha=0.1)
    values.mul_(noise.mul_(0.1).add_(0.95))
