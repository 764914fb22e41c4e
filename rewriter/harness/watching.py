"""`rewriter.watch()`: adds to torch's error the lines that saved, changed and needed the tensor.

It only looks on. Without saved-tensor hooks, torch still makes its own check, and no gradient can change.
"""

from __future__ import annotations

import bisect
import linecache
import os
import sys
import sysconfig
from collections import deque
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from ..tables.errors import fault_in, shape_and_version
from .trace.graph import Graph, Node, born, now
from .trace.operations import is_write
from .trace.tensors import address, tensors_in

REMEMBERED = 200_000  # operations, and as many writes
_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_BACKWARDS = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)

SourceLine = tuple[str, int]


class SeenWrite(NamedTuple):
    when: int
    line: SourceLine
    address: int
    version: int
    elements: int


class Watch(TorchFunctionMode):
    """It starts when it is made. `stop`, or the end of a `with` block, ends it."""

    def __init__(self) -> None:
        super().__init__()
        self._built: deque[tuple[int, SourceLine]] = deque(maxlen=REMEMBERED)
        self._writes: deque[SeenWrite] = deque(maxlen=REMEMBERED)
        self._backward: SourceLine | None = None
        self._skipped: dict[str, bool] = {}
        self._seen = now()
        self.is_on = True
        super().__enter__()  # type: ignore[no-untyped-call]

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        # Where another mode was entered since, ours stays in its place and does nothing.
        if self.is_on and torch.overrides._get_current_function_mode() is self:  # type: ignore[no-untyped-call]
            super().__exit__(None, None, None)  # type: ignore[no-untyped-call]
        self.is_on = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.is_on or torch.compiler.is_compiling():
            return func(*args, **kwargs)
        if func in _BACKWARDS:
            return self._run_backward(func, args, kwargs)
        result = func(*args, **kwargs)
        if (number := now()) != self._seen:
            self._built.append((self._seen, self._line()))
            self._seen = number
        if is_write(getattr(func, "__name__", ""), kwargs):
            line = self._line()
            for tensor in tensors_in([kwargs.get("out", args[:1])]):
                if not tensor.is_inference():
                    self._writes.append(SeenWrite(number, line, address(tensor), tensor._version, tensor.numel()))
        return result

    def _line(self) -> SourceLine:
        frame = sys._getframe(2)
        while frame.f_back is not None:
            name = frame.f_code.co_filename
            if name not in self._skipped:
                is_standard = name.startswith(_STANDARD) and "site-packages" not in name
                self._skipped[name] = is_standard or name.startswith(_NOT_THE_USERS)
            if not self._skipped[name]:
                break
            frame = frame.f_back
        return frame.f_code.co_filename, frame.f_lineno

    def _run_backward(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        here, earlier = self._line(), self._backward
        self._backward = here
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if fault_in(str(error)) == "freed":
                error.add_note(_story({"last backward": earlier, "needed here": here}))
            elif fault_in(str(error)) == "overwritten":
                saved, changed = self._culprits(Graph(tensors_in(args[:1])), str(error))
                error.add_note(_story({"saved here": saved, "changed here": changed, "needed here": here}))
            raise

    def _culprits(self, graph: Graph, message: str) -> tuple[SourceLine | None, SourceLine | None]:
        elements, version = shape_and_version(message)
        for node in sorted(graph.inputs, key=born, reverse=True):
            for name in (name for name in dir(node) if name.startswith("_saved_") or name == "saved_tensors"):
                try:
                    getattr(node, name)
                except RuntimeError as error:
                    if shape_and_version(str(error)) == (elements, version):
                        return self._builder(node), self._writer(node, name, elements, version)
        return None, None

    def _builder(self, node: Node) -> SourceLine | None:
        position = bisect.bisect_left(self._built, (born(node) + 1,))
        return self._built[position - 1][1] if position else None

    def _writer(self, node: Node, name: str, elements: int, version: int) -> SourceLine | None:
        raw = getattr(node, f"_raw{name}" if name[0] == "_" else f"_raw_{name}", None)
        held = [getattr(each, "data", None) for each in (raw if isinstance(raw, tuple) else (raw,))]
        places = {address(tensor) for tensor in tensors_in(held)}  # an older torch does not show them
        later = [write for write in self._writes if write.when > born(node) and write.version == version]
        lines = {write.line for write in later if (write.address in places if places else write.elements == elements)}
        return lines.pop() if len(lines) == 1 else None


def _story(lines: dict[str, SourceLine | None]) -> str:
    told = (
        f"  {role:14}" + (f"{line[0]}:{line[1]}  {linecache.getline(*line).strip()}" if line else "not seen")
        for role, line in lines.items()
    )
    return "\n".join(["", "rewriter.watch() saw:", *told, "To repair it and verify the repair: rewriter fix PATH"])
