"""The arithmetic behind stand-ins, on real tensors.

A value is a batch of 16 float64 numbers, or one number (a loss, a setting, a layer's weight), so no shapes can clash.
Functions act on each position alone: a network gives the same on a stack of samples as on each sample,
which is how the tracer recognises a rollout's old values.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
import zlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...trace.tensors import unseen

SHAPE = (2, 2, 2, 2)
SIZE = math.prod(SHAPE)
_ORDERS = list(itertools.permutations(range(len(SHAPE))))[1:]


@functools.lru_cache(maxsize=4096)
def seed(name: str) -> int:
    return zlib.crc32(without_addresses(name).encode(errors="replace"))


def without_addresses(name: str) -> str:
    """They differ from run to run."""
    return re.sub(r" at 0x\w+", "", name) if " at 0x" in name else name


@functools.lru_cache(maxsize=4096)
def coefficient(name: str, low: float = 0.6, high: float = 1.1) -> float:
    # CRC is linear, so names that differ in one digit would otherwise give related numbers.
    return low + (high - low) * (math.sin(seed(name)) * 43758.5453 % 1)


def constant(value: float) -> Tensor:
    return torch.full(SHAPE, value, dtype=torch.float64)


def number(value: float) -> Tensor:
    return torch.scalar_tensor(value, dtype=torch.float64)


def sample(name: str) -> Tensor:
    """Data that depends on its name alone, and leaves torch's own generator untouched."""
    generator = torch.Generator().manual_seed(seed(name))
    return torch.empty(SHAPE, dtype=torch.float64).uniform_(-0.9, 1.1, generator=generator)


def noise() -> Tensor:
    return torch.rand(SHAPE, dtype=torch.float64) - 0.4


def average(tensor: Tensor) -> Tensor:
    """One number, with a weight of its own for each position, so that a change of positions shows. Saves nothing."""
    return scaled(tensor.reshape(-1).cumsum(0).mean(), 2 / (SIZE + 1)) if tensor.dim() else tensor.sum()


def magnitudes(tensor: Tensor) -> Iterator[float]:
    """A look at the numbers that the tracer does not take for one by the user's code."""
    with unseen():
        return map(abs, tensor.data.flatten().tolist())


def tame(value: float) -> float:
    """A number of moderate size, so that neither 255 nor a loss weight of 1e-8 hides a term."""
    if not math.isfinite(value):
        return -3.0 if value < 0 else 3.0
    size = abs(value)
    if size > 2:
        size = 2 + math.tanh(math.log(size / 2) / 4)
    elif 0 < size < 0.25:
        size = 0.25 / (1 + math.log(0.25 / size) / 8)
    return math.copysign(size, value)


def full(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() else tensor.expand(SHAPE).clone()


def fitted(source: Tensor, target: Tensor) -> Tensor:
    """`source` in a shape that can be written to `target`."""
    return average(source) if source.dim() > target.dim() else source


def view(tensor: Tensor, key: str | int) -> Tensor:
    """A real view that differs from key to key, as a slice or a transpose does."""
    if tensor.dim() == 0:
        return tensor.view(())
    return tensor.permute(_ORDERS[(key if isinstance(key, int) else seed(key)) % len(_ORDERS)])


def one_of_several_views(tensor: Tensor) -> Tensor:
    """Autograd refuses writes to these, as to the results of `chunk` and `split`."""
    return tensor.unsqueeze(0).unbind()[0]


def scaled(tensor: Tensor, factor: float) -> Tensor:
    # Unlike a product with a number, this saves nothing, so a second backward may pass through it.
    return torch.add(tensor, tensor, alpha=factor - 1)


def saving(tensor: Tensor, saved: Tensor) -> Tensor:
    """The same numbers, from an operation that saves `saved`, as it would an index."""
    return torch.add(tensor, tensor * saved.detach(), alpha=0)


def blend(name: str, tensors: Sequence[Tensor]) -> Tensor:
    """A new tensor that is linear in each argument and saves nothing."""
    spread = len(tensors) ** -0.5
    total = scaled(tensors[0], coefficient(name, 0.85, 1.15) * spread)
    for position, tensor in enumerate(tensors[1:]):
        total = torch.add(total, tensor, alpha=coefficient(f"{name}/{position}") * spread)
    return total


def bend(tensor: Tensor) -> Tensor:
    """Saves its argument. Its slope stays near one, so that gradients survive a deep network."""
    return torch.add(tensor, tensor.cos(), alpha=0.25)


def settle(tensor: Tensor) -> Tensor:
    """Scale down what has grown large, as a long chain of residual sums does."""
    size = max(magnitudes(tensor))
    return scaled(tensor, 2 / size) if size > 16 else tensor


def function(name: str, tensors: Sequence[Tensor]) -> Tensor:
    """A fixed smooth function that saves neither its arguments nor its result."""
    return bend(settle(blend(name, tensors)) - coefficient(name + "+", 0.05, 0.35))


def interleave(tensors: Sequence[Tensor]) -> Tensor:
    """Stands for a stack of samples: each fills its own share of the positions."""
    if len(tensors) > SIZE:
        return blend("stack", tensors)
    edges = [SIZE * position // len(tensors) for position in range(len(tensors) + 1)]
    shares = [full(tensor).reshape(-1)[edges[at] : edges[at + 1]] for at, tensor in enumerate(tensors)]
    return torch.cat(shares).view(SHAPE).clone()


def divisor(tensor: Tensor) -> Tensor:
    """The tensor itself, unless dividing by it would give numbers that drown all others."""
    return tensor if min(magnitudes(tensor)) > 1e-3 else tensor * tensor + 0.5
