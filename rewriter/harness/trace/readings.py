"""What each line computes besides gradients: dtypes, shapes, and the values that it takes out of torch."""

from __future__ import annotations

from typing import Any

import torch

from ..stacks import Stack
from ..tensors import address, sketch
from .order import Origin

LEAVES_TORCH = {
    *("item", "tolist", "numpy", "__array__", "__repr__", "__format__"),
    *("__float__", "__int__", "__bool__", "__index__", "__reduce_ex__"),
}
MOST_READS = 500  # per line
LARGEST = 1 << 20  # elements
Line = tuple[str, int]


class Readings:
    def __init__(self) -> None:
        self._dtypes: dict[Line, set[tuple[Any, ...]]] = {}
        self._shapes: dict[Line, str] = {}
        self._reads: dict[Line, list[tuple[str, Origin]]] = {}

    def note_result(self, stack: Stack, operation: str, operands: list[torch.Tensor], result: torch.Tensor) -> None:
        line = (stack[-1].file, stack[-1].line)
        if line not in self._dtypes:
            self._dtypes[line] = set()
            self._shapes[line] = "ragged" if result.is_nested else str(list(result.shape))
        self._dtypes[line].add((operation, *(tensor.dtype for tensor in (*operands[:2], result))))

    def note_read(self, stack: Stack, tensor: torch.Tensor, origin: Origin) -> None:
        reads = self._reads.setdefault((stack[-1].file, stack[-1].line), [])
        if len(reads) < MOST_READS and tensor.numel() <= LARGEST and address(tensor):
            reads.append((sketch(tensor), origin))

    def report(self) -> dict[str, Any]:
        return {
            "dtypes": [(*line, list(map(_spelt, signatures))) for line, signatures in self._dtypes.items()],
            "shapes": [(*line, shape) for line, shape in self._shapes.items()],
            "reads": [(*line, values) for line, values in self._reads.items()],
        }


def _spelt(signature: tuple[Any, ...]) -> list[str]:
    return [str(part).replace("torch.", "") for part in signature]
