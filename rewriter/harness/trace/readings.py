"""What each line computes besides gradients: dtypes, shapes, and the values that it takes out of torch."""

from __future__ import annotations

from typing import Any

import torch

from ...protocol.hazard import Stack
from ...protocol.report import Line, Read
from .order import Origin
from .tensors import address, sketch

LEAVES_TORCH = {
    *("item", "tolist", "numpy", "__array__", "__repr__", "__format__"),
    *("__float__", "__int__", "__bool__", "__index__", "__reduce_ex__"),
}
MOST_READS = 500  # per line
LARGEST = 1 << 20  # elements


class Readings:
    def __init__(self) -> None:
        self._dtypes: dict[Line, set[tuple[Any, ...]]] = {}
        self.shapes: dict[Line, str] = {}
        self.reads: dict[Line, list[Read]] = {}

    def note_result(self, stack: Stack, operation: str, operands: list[torch.Tensor], result: torch.Tensor) -> None:
        line = (stack[-1].file, stack[-1].line)
        if line not in self._dtypes:
            self._dtypes[line] = set()
            self.shapes[line] = "ragged" if result.is_nested else str(list(result.shape))
        self._dtypes[line].add((operation, *(tensor.dtype for tensor in (*operands[:2], result))))

    def note_read(self, stack: Stack, tensor: torch.Tensor, origin: Origin) -> None:
        reads = self.reads.setdefault((stack[-1].file, stack[-1].line), [])
        if len(reads) < MOST_READS and tensor.numel() <= LARGEST and address(tensor):
            reads.append(Read(sketch(tensor), *origin))

    def dtypes(self) -> dict[Line, frozenset[tuple[str, ...]]]:
        return {line: frozenset(map(_spelt, signatures)) for line, signatures in self._dtypes.items()}


def _spelt(signature: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(str(part).replace("torch.", "") for part in signature)
