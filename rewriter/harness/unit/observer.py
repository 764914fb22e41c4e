"""Watches one trial: how far it gets, what it costs, and whether autograd would object."""

from __future__ import annotations

import contextlib
import math
import re
import sys
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .frames import Line, project_file, stack
from .values import TooLarge, tensors_in

_REFUSED_WRITE = re.compile(r"leaf Variable|modified inplace|in-place operation|out=\.\.\. arguments don't support")
_WEIGHTED = frozenset({"conv1d", "conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d", "linear"})
_ALLOCATING = frozenset({"empty", "ones", "rand", "randn", "zeros"})
LARGEST_TENSOR = 40_000_000
# Seconds that one traced update takes, roughly, for each operation, multiplication and element of the forward.
_PER_OPERATION, _PER_PRODUCT, _PER_ELEMENT = 3e-4, 1.5e-10, 1e-8
COSTLIEST = 1.0


class OutOfTime(BaseException):
    """No `except Exception` of the user's may swallow it."""


class Observer(TorchFunctionMode):
    def __init__(self, deadline: float) -> None:
        super().__init__()
        self.lines: set[Line] = set()
        self.lines_with_grad: set[Line] = set()
        self.built: int | None = None
        """How many lines had run when the subject and its arguments were ready."""
        self.operations = 0
        self.cost = 0.0
        self.cramped = False
        """A batch norm saw so few values that the gradients before it are mostly rounding."""
        self.faults: set[Line] = set()
        """The lines that saved or wrote a tensor in a hazard, with their callers."""
        self.first_use: dict[str, int] = {}
        self.operands: list[torch.Tensor] = []
        """Of the operation that failed last."""
        self._origins: dict[int, tuple[torch.Tensor, frozenset[str]]] = {}
        self._writes: dict[int, set[Line]] = {}
        self._deadline = deadline

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        previous = sys.gettrace()
        sys.settrace(self._enter_frame)
        try:
            with self, torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack):
                yield
        finally:
            sys.settrace(previous)

    def _enter_frame(self, frame: FrameType, event: str, argument: object) -> Any:
        # What runs while a module is being imported is no part of the trial.
        return self._run_line if frame.f_code.co_name != "<module>" and project_file(frame.f_code.co_filename) else None

    def _run_line(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            line = project_file(frame.f_code.co_filename), frame.f_lineno
            self.lines.add(line)
            if torch.is_grad_enabled():
                self.lines_with_grad.add(line)
            if time.process_time() > self._deadline:
                raise OutOfTime
        return self._run_line

    def mark(self, path: str, tensor: torch.Tensor) -> None:
        self._origins[id(tensor)] = tensor, frozenset({path})

    def origins(self, tensors: list[torch.Tensor]) -> frozenset[str]:
        """The paths of the synthesized tensors that these were computed from."""
        return frozenset().union(*(self._origins[id(t)][1] for t in tensors if id(t) in self._origins))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return func(*args, **kwargs)
        operands = list(tensors_in((args, kwargs), 3))
        origins = self.origins(operands)
        for path in origins:
            self.first_use.setdefault(path, self.operations)
        if name in _ALLOCATING and args and _elements(args) > LARGEST_TENSOR:
            raise TooLarge
        versions = [0 if operand.is_inference() else operand._version for operand in operands]
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            self.operands = operands
            if name == "backward" or not _REFUSED_WRITE.search(str(error)):
                raise
            # Go on without the write, to find arguments that suit the rest of the code too.
            self.faults.update(stack(sys._getframe()))
            result = _without_the_write(func, args, kwargs)
        for operand, version in zip(operands, versions):
            if not operand.is_inference() and operand._version != version:
                self._writes.setdefault(_memory(operand), set()).update(stack(sys._getframe()))
        self._count(name, operands, result, origins)
        return result

    def _count(self, name: str, operands: list[torch.Tensor], result: object, origins: frozenset[str]) -> None:
        if self.built is None:
            return
        for output in tensors_in(result, 2):
            self.operations += bool(origins)
            self._origins[id(output)] = output, origins
            self.cramped |= name == "batch_norm" and output.numel() < 6 * output.shape[1]
            products = math.prod(operands[1].shape[1:]) if name in _WEIGHTED and len(operands) > 1 else 0
            self.cost += _PER_OPERATION + output.numel() * (_PER_ELEMENT + products * _PER_PRODUCT)
        if self.cost > COSTLIEST:
            raise TooLarge

    def _pack(self, tensor: torch.Tensor) -> tuple[torch.Tensor, int, Line | None]:
        with torch._C.DisableTorchFunction():
            return tensor.detach(), tensor._version, next(stack(sys._getframe()), None)

    def _unpack(self, packed: tuple[torch.Tensor, int, Line | None]) -> torch.Tensor:
        tensor, version, line = packed
        with torch._C.DisableTorchFunction():
            if tensor._version != version:
                self.faults.update(self._writes.get(_memory(tensor), ()), [line] if line else ())
        return tensor


def _elements(arguments: tuple[Any, ...]) -> int:
    sizes = arguments[0] if isinstance(arguments[0], (list, tuple)) else arguments
    return math.prod(size for size in sizes if isinstance(size, int))


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else id(tensor)


def _without_the_write(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def copied(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(copied, value))
        if not isinstance(value, torch.Tensor):
            return value
        return value.detach().requires_grad_(value.requires_grad).clone()

    return func(*copied(args), **{name: copied(value) for name, value in kwargs.items() if name != "out"})
