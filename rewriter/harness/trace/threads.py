"""Takes the tracer into each thread that trains. Modes, hooks and the numbering of nodes are all per thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .graph import now
from .tensors import tensors_in, unseen


class SharedClock:
    """While it is held, no other thread is traced, and this one's next node is numbered after all earlier ones."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._latest = 0
        self.is_needed = False

    def note(self, number: int) -> None:
        self._latest = max(self._latest, number)

    def __enter__(self) -> None:
        self._lock.acquire()
        if (behind := self._latest - now()) > 0:
            with unseen(), torch.inference_mode(False), torch.enable_grad():
                leaf = torch.zeros((), requires_grad=True, device="cpu")
                for _ in range(behind):
                    leaf.neg()

    def __exit__(self, *_: object) -> None:
        self.note(now())
        self._lock.release()


class FromFirstGradient(TorchFunctionMode):
    """A thread that only loads data would add nothing but noise."""

    def __init__(self, trace: Callable[..., Any], on_first: Callable[[], None]) -> None:
        super().__init__()
        self._trace, self._on_first = trace, on_first
        self._trains = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._trains and any(tensor.requires_grad for tensor in tensors_in(args)):
            self._trains = True
            self._on_first()
        return self._trace(func, types, args, kwargs) if self._trains else func(*args, **(kwargs or {}))


def in_each_new_thread(prepare: Callable[[], None]) -> None:
    thread: Any = threading.Thread
    begin = thread._bootstrap_inner

    def beginning(self: threading.Thread) -> None:
        prepare()
        begin(self)

    thread._bootstrap_inner = beginning
