"""The arithmetic behind stand-ins, on real tensors.

Every value is a batch of 16 float64 numbers, and a layer's weight is one number, so no shapes can clash.
Functions act on each position alone: a network gives the same on a stack of samples as on each sample,
which is how the tracer recognises a rollout's old values.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

SHAPE = (2, 2, 2, 2)
SIZE = math.prod(SHAPE)
_ORDERS = list(itertools.permutations(range(len(SHAPE))))[1:]


def seed(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace"))


def coefficient(name: str, low: float = 0.6, high: float = 1.1) -> float:
    # CRC is linear, so names that differ in one digit would otherwise give related numbers.
    return low + (high - low) * (math.sin(seed(name)) * 43758.5453 % 1)


def constant(number: float) -> Tensor:
    return torch.full(SHAPE, number, dtype=torch.float64)


def sample(name: str) -> Tensor:
    """Data that depends on its name alone, and leaves torch's own generator untouched."""
    generator = torch.Generator().manual_seed(seed(name))
    return torch.empty(SHAPE, dtype=torch.float64).uniform_(-0.9, 1.1, generator=generator)


def noise() -> Tensor:
    return torch.rand(SHAPE, dtype=torch.float64) - 0.4


def loss_weights(loss: Tensor) -> Tensor:
    """The gradient that a backward starts from. It is uneven, so that a change of positions shows."""
    if loss.dim() == 0:
        return torch.ones((), dtype=torch.float64)
    return torch.linspace(0.5 / SIZE, 1.5 / SIZE, SIZE, dtype=torch.float64).view(SHAPE)


def tame(number: float) -> float:
    """A number of moderate size, so that neither 255 nor a loss weight of 1e-8 hides a term."""
    if not math.isfinite(number):
        return -3.0 if number < 0 else 3.0
    size = abs(number)
    if size > 2:
        size = 2 + math.tanh(math.log(size / 2) / 4)
    elif 0 < size < 0.25:
        size = 0.25 / (1 + math.log(0.25 / size) / 8)
    return math.copysign(size, number)


def full(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() else tensor.expand(SHAPE).clone()


def fitted(source: Tensor, target: Tensor) -> Tensor:
    """`source` in a shape that can be written to `target`."""
    return source.mean() if source.dim() > target.dim() else source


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
    size = float(tensor.detach().abs().max())
    return scaled(tensor, 2 / size) if size > 16 else tensor


def function(name: str, tensors: Sequence[Tensor]) -> Tensor:
    """A fixed smooth function that saves neither its arguments nor its result."""
    return bend(settle(blend(name, tensors)) - coefficient(name + "+", 0.05, 0.35))


def reduce(name: str, tensor: Tensor) -> Tensor:
    """Stands for a sum or a mean over the batch: linear, and saves nothing."""
    return full(torch.add(tensor.mean(), tensor, alpha=coefficient(name, 0.2, 0.4)))


def interleave(tensors: Sequence[Tensor]) -> Tensor:
    """Stands for a stack of samples: each fills its own share of the positions."""
    if len(tensors) > SIZE:
        return blend("stack", tensors)
    edges = [SIZE * position // len(tensors) for position in range(len(tensors) + 1)]
    shares = [full(tensor).reshape(-1)[edges[at] : edges[at + 1]] for at, tensor in enumerate(tensors)]
    return torch.cat(shares).view(SHAPE).clone()


def divisor(tensor: Tensor) -> Tensor:
    """The tensor itself, unless dividing by it would give numbers that drown all others."""
    return tensor if float(tensor.detach().abs().min()) > 1e-3 else tensor * tensor + 0.5
