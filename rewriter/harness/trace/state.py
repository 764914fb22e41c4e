"""What a program keeps from one update to the next: parameters, buffers, attributes, optimizers and random state."""

from __future__ import annotations

import random
import sys
import weakref
import zlib
from array import array
from collections.abc import Iterator
from typing import Any

import torch

from ...protocol.codec import Sketch
from ...protocol.hazard import Stack
from ..reference.modules import Modules
from . import names
from .readings import LARGEST
from .stacks import Stacks
from .tensors import address, sketch
from .updates import Updates, parameters

EARLY = 4  # moments at which other objects are searched for tensors too, which is slow
MOST_ARRAYS = 200


class KeptState:
    def __init__(self, stacks: Stacks, modules: Modules, updates: Updates, *, is_pinned: bool) -> None:
        self._stacks, self._modules, self._updates = stacks, modules, updates
        self._is_pinned = is_pinned
        self._clock: str | None = None
        self._arrays: list[tuple[str, weakref.ref[Any]]] = []
        self.moments: list[dict[str, Sketch]] = []

    def note_step(self, optimizer: str) -> None:
        """The optimizer that steps first sets the moments, whatever an edit does to the order of the others."""
        self._clock = self._clock or optimizer
        if optimizer == self._clock:
            found = [*self._of_modules(), *(() if self._is_pinned else (*self._of_optimizers(), *_random_states()))]
            self.moments.append(_sketched([*found, *(self._in_sight() if len(self.moments) < EARLY else ())]))

    def note_array(self, stack: Stack, array: object) -> None:
        """It shares the tensor's memory, and whatever reads it later is out of torch's sight."""
        if len(self._arrays) < MOST_ARRAYS and hasattr(array, "__array_interface__"):
            self._arrays.append((f"NumPy array {len(self._arrays) + 1} from {stack[-1].function}", weakref.ref(array)))

    def final(self) -> dict[str, Sketch]:
        arrays = [(name, torch.tensor(array())) for name, array in self._arrays if array() is not None]
        final = [*self._of_modules(), *self._of_optimizers(with_state=not self._is_pinned), *_random_states(), *arrays]
        return _sketched(final)

    def _of_modules(self) -> Iterator[tuple[str, object]]:
        for module in self._modules.built:
            own = {**vars(module), **module._buffers, **module._parameters}
            for name, value in own.items():
                is_constant = self._is_pinned and id(value) in self._updates.owned
                if (isinstance(value, torch.Tensor) and not is_constant) or (
                    type(value) in (int, float) and not type(module).__module__.startswith("torch.")
                ):
                    yield f"`{name}` of {self._modules.identity(module)}", value

    def _of_optimizers(self, *, with_state: bool = False) -> Iterator[tuple[str, object]]:
        for number, optimizer in enumerate(self._updates.optimizers, 1):
            for position, parameter in enumerate(parameters(optimizer)):
                name = f"parameter {position} of optimizer number {number}"
                if not isinstance(parameter, torch.nn.Parameter):
                    yield name, parameter
                state = optimizer.state.get(parameter, {}) if with_state else {}
                yield from ((f"`{key}` of {name}", value) for key, value in state.items())

    def _in_sight(self) -> Iterator[tuple[str, object]]:
        for _, frame in self._stacks.scopes():
            for path, value in names.in_scope(frame):
                if "." in path.whole and type(value) is torch.Tensor and value.numel() <= LARGEST:
                    yield f"`{path.whole}` in {frame.f_code.co_name}", value


def _random_states() -> Iterator[tuple[str, object]]:
    yield "torch's random state", zlib.crc32(bytes(torch.get_rng_state()[:64].tolist()))
    yield "the state of `random`", hash(random.getstate()[1]) % (1 << 32)
    if numpy := sys.modules.get("numpy"):
        _, keys, position, *_ = numpy.random.get_state()
        yield "NumPy's random state", zlib.crc32(keys.tobytes() + bytes(position))


def _sketched(found: list[tuple[str, object]]) -> dict[str, Sketch]:
    return {
        name: sketch(value) if isinstance(value, torch.Tensor) else array("d", [value])
        for name, value in found
        if isinstance(value, (int, float)) or (isinstance(value, torch.Tensor) and _has_values(value))
    }


def _has_values(tensor: torch.Tensor) -> bool:
    return not torch.nn.parameter.is_lazy(tensor) and bool(address(tensor)) and not tensor.is_quantized
