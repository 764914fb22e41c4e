"""Looking at tensors without being seen by the tracer, and in constant space."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ...protocol.codec import Sketch

unseen = torch._C.DisableTorchFunction
is_transformed = torch._C._functorch.is_functorch_wrapped_tensor

ROWS, COLUMNS = 4, 13  # a prime, so that the columns do not line up with a layer's
BLOCK = 1 << 14
FINGERPRINTED = 256  # elements
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def pass_on(function: Callable[..., Any], *args: object) -> Any:
    """Makes a call that is the program's own, so that what it raises is not taken for a bug of ours."""
    return function(*args)


def tensors_in(values: Iterable[object]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)) and not (len(value) > 16 and isinstance(value[0], (int, float))):
            yield from tensors_in(value)


def address(tensor: torch.Tensor) -> int:
    """The same for all views and aliases of one storage; 0 where there is none."""
    try:
        return tensor.untyped_storage().data_ptr()
    except (RuntimeError, NotImplementedError):
        return 0


def equal(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.shape != right.shape or left.dtype != right.dtype:
        return False
    return torch.equal(left, right) or bool(((left == right) | ((left != left) & (right != right))).all())


def describe(tensor: torch.Tensor) -> str:
    return f"{dtype_name(tensor)}{list(tensor.shape)}"


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).replace("torch.", "")


def sketch(tensor: torch.Tensor | None) -> Sketch:
    """At most 52 numbers, linear in the tensor, whose distances estimate the tensors' own."""
    if tensor is None:
        return array("d")
    values = _flat(tensor)
    if len(values) > ROWS * COLUMNS:
        total = torch.zeros(ROWS, COLUMNS, dtype=torch.float64, device="cpu")
        for number, block in enumerate(torch.split(values, BLOCK * COLUMNS)):
            padded = torch.nn.functional.pad(block.cpu().double(), (0, -len(block) % COLUMNS))
            table = padded.view(-1, COLUMNS)
            start = number * 7919 % BLOCK  # each block reads another stretch of the projection
            total += projection()[:, start : start + len(table)] @ table
        values = total.view(-1)
    return array("d", values.tolist())


def fingerprint(tensor: torch.Tensor) -> str:
    """Equal for tensors that are equal but for rounding."""
    values = _flat(tensor)[:FINGERPRINTED].tolist()
    return f"{describe(tensor)}{sum(map(operator.mul, map(abs, values), _positive_row())):.4g}"


@functools.cache
def _positive_row() -> list[float]:
    return projection()[0, :FINGERPRINTED].abs().tolist()


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    values = tensor.detach()
    if values.layout != torch.strided:
        values = values.to_dense()
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    return values.reshape(-1)


@functools.cache
def projection() -> torch.Tensor:
    generator = torch.Generator().manual_seed(1)
    return torch.empty(ROWS, 2 * BLOCK, dtype=torch.float64, device="cpu").normal_(0, ROWS**-0.5, generator=generator)


def reuse_free_memory() -> None:
    """glibc would take each large tensor from the system anew, which costs a third of a short run's time."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        for setting, size in ((M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 1 << 30)):
            ctypes.CDLL(None).mallopt(setting, size)


def return_free_memory() -> None:
    """Small, lasting graph nodes settle in the holes that large copies leave, and glibc's heap would only grow."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
