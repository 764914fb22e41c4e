"""What a run computes besides gradients: dtypes, shapes, values taken out of torch, and state left in objects."""

from __future__ import annotations

from typing import Any

import torch

from . import names
from .stacks import Stack, Stacks
from .tensors import address, sketch

LEAVES_TORCH = {
    *("item", "tolist", "numpy", "__array__", "__repr__", "__format__"),
    *("__float__", "__int__", "__bool__", "__index__", "__reduce_ex__"),
}
MOST_READS = 100  # per line
LARGEST = 1 << 20  # elements
WRITTEN = "_rewriter_written"
Line = tuple[str, int]


class Readings:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._dtypes: dict[Line, set[tuple[Any, ...]]] = {}
        self._shapes: dict[Line, str] = {}
        self._reads: dict[Line, list[str]] = {}
        self._held: list[tuple[str, bool, str]] = []

    def note_result(self, stack: Stack, operation: str, operands: list[torch.Tensor], result: torch.Tensor) -> None:
        line = (stack[-1].file, stack[-1].line)
        if line not in self._dtypes:
            self._dtypes[line] = set()
            self._shapes[line] = "ragged" if result.is_nested else str(list(result.shape))
        self._dtypes[line].add((operation, *(tensor.dtype for tensor in (*operands[:2], result))))

    def note_read(self, stack: Stack, tensor: torch.Tensor) -> None:
        reads = self._reads.setdefault((stack[-1].file, stack[-1].line), [])
        if len(reads) < MOST_READS and tensor.numel() <= LARGEST and address(tensor):
            reads.append(sketch(tensor))

    def note_write(self, target: torch.Tensor) -> None:
        if address(target):
            setattr(target.untyped_storage(), WRITTEN, True)

    def note_held(self, moment: int) -> None:
        """State in attributes may be read long after the run is stopped, so it is compared as it lies."""
        for _, frame in self._stacks.scopes():
            for path, value in names.in_scope(frame):
                if "." in path.whole and type(value) is torch.Tensor and value.numel() <= LARGEST and address(value):
                    name = f"{path.whole} in {frame.f_code.co_name}, at backward {moment}"
                    self._held.append((name, hasattr(value.untyped_storage(), WRITTEN), sketch(value)))

    def report(self) -> dict[str, Any]:
        return {
            "dtypes": [(*line, list(map(_spelt, signatures))) for line, signatures in self._dtypes.items()],
            "shapes": [(*line, shape) for line, shape in self._shapes.items()],
            "reads": [(*line, values) for line, values in self._reads.items()],
            "held": self._held,
        }


def _spelt(signature: tuple[Any, ...]) -> list[str]:
    return [str(part).replace("torch.", "") for part in signature]
