"""Watches one trial: how far it gets, what it costs, and whether autograd would object."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from ....protocol.report import Line
from ....tables.errors import refusal
from ...trace.stacks import code_beyond_torch
from ..budget import ELEMENT, LINE, OPERATION, PRODUCT, Budget, spend
from ..frames import project_file, stack
from ..saves import SavedAt, SaveWatch
from .values import TooLarge, tensors_in

_WEIGHTED = frozenset({"conv1d", "conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d", "linear"})
_ALLOCATING = frozenset({"empty", "ones", "rand", "randn", "zeros"})
_RUN_THE_PROJECTS_CODE = frozenset({"backward", "grad", "apply_"})
LARGEST_TENSOR = 40_000_000
# Seconds that one traced update takes, roughly, for each operation, multiplication and element of the forward.
_PER_OPERATION, _PER_PRODUCT, _PER_ELEMENT = 3e-4, 1.5e-10, 1e-8
COSTLIEST = 1.0

Result = TypeVar("Result")


def unwatched(work: Callable[..., Result], *arguments: object) -> Result:
    """For work of our own during a trial, where the observer would be asked about each call."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        return work(*arguments)
    finally:
        sys.settrace(tracer)


class Observer(TorchFunctionMode):
    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.lines: set[Line] = set()
        self.lines_with_grad: set[Line] = set()
        self.lines_in_calls: set[Line] = set()
        """Those of them that ran once all was built."""
        self.built: int | None = None
        """How many lines had run when the subject and its arguments were ready."""
        self.operations = 0
        self.cost = 0.0
        self.cramped = False
        """A batch norm saw so few values that the gradients before it are mostly rounding."""
        self.faults: set[Line] = set()
        """The lines that saved or wrote a tensor in a hazard, with their callers."""
        self.written: dict[Line, frozenset[str]] = {}
        """The synthesized tensors behind what each line first wrote to."""
        self.first_use: dict[str, int] = {}
        self.operands: list[torch.Tensor] = []
        """Of the operation that failed last."""
        self._origins: dict[int, tuple[torch.Tensor, frozenset[str]]] = {}
        self._saves = SaveWatch(self._on_use)
        self._budget = budget

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        previous = sys.gettrace()
        sys.settrace(self._enter_frame)
        try:
            with self, self._saves:
                yield
        finally:
            sys.settrace(previous)

    def _enter_frame(self, frame: FrameType, event: str, argument: object) -> Any:
        # What runs while a module is being imported is no part of the trial.
        code = code_beyond_torch(frame)
        file = project_file(code.co_filename) if code and code.co_name != "<module>" else ""
        return functools.partial(self._run_line, file) if file else None

    def _run_line(self, file: str, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            line = file, frame.f_lineno
            self.lines.add(line)
            if torch.is_grad_enabled():
                self.lines_with_grad.add(line)
                if self.built is not None:
                    self.lines_in_calls.add(line)
            spend(LINE)
            if not self._budget.left:
                raise TooLarge
        return frame.f_trace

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
        if name in _RUN_THE_PROJECTS_CODE:
            return self._observe(func, name, args, kwargs)
        return unwatched(self._observe, func, name, args, kwargs)

    def _observe(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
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
            if name == "backward" or refusal(error) is None:
                raise
            # Go on without the write, to find arguments that suit the rest of the code too.
            self.faults.update(stack(sys._getframe()))
            result = _without_the_write(func, args, kwargs)
        for operand, version in zip(operands, versions):
            if not operand.is_inference() and operand._version != version:
                for line in self._saves.note_write(operand, version)[:1]:
                    self.written.setdefault(line, self.origins([operand]))
        self._count(name, operands, result, origins)
        return result

    def _count(self, name: str, operands: list[torch.Tensor], result: object, origins: frozenset[str]) -> None:
        products = math.prod(operands[1].shape[1:]) if name in _WEIGHTED and len(operands) > 1 else 0
        outputs = list(tensors_in(result, 2))
        spend(OPERATION + sum(output.numel() for output in outputs) * (ELEMENT + products * PRODUCT))
        for output in outputs if self.built is not None else ():
            self.operations += bool(origins)
            self._origins[id(output)] = output, origins
            self.cramped |= name == "batch_norm" and output.numel() < 6 * output.shape[1]
            self.cost += _PER_OPERATION + output.numel() * (_PER_ELEMENT + products * _PER_PRODUCT)
        if self.cost > COSTLIEST:
            raise TooLarge

    def _on_use(self, saved: SavedAt, writes: list[list[Line]] | None) -> None:
        if writes is not None:
            self.faults.update(*writes, [saved.line] if saved.line else ())


def _elements(arguments: tuple[Any, ...]) -> int:
    sizes = arguments[0] if isinstance(arguments[0], (list, tuple)) else arguments
    return math.prod(size for size in sizes if isinstance(size, int))


def _without_the_write(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def copied(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(copied, value))
        if not isinstance(value, torch.Tensor):
            return value
        return value.detach().requires_grad_(value.requires_grad).clone()

    return func(*copied(args), **{name: copied(value) for name, value in kwargs.items() if name != "out"})
