"""Follows module calls. In a pinned run, a recomputed call sees the random state and buffers of its original."""

from __future__ import annotations

import functools
import zlib
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .names import unwrapped
from .stacks import Stack, Stacks
from .tensors import address, fingerprint, tensors_in, unseen

REMEMBERED_CALLS = 8  # per module
Buffers = list[tuple[nn.Module, dict[str, Any]]]


class Modules:
    def __init__(self, stacks: Stacks, *, isolate: bool, repeats: set[tuple[str, int]]) -> None:
        self._stacks = stacks
        self._isolate = isolate
        self._repeats = repeats
        self._of_class: Counter[str] = Counter()
        self._identities: dict[int, tuple[nn.Module, str]] = {}
        self._built_at: dict[int, Stack] = {}
        self._calls: Counter[str] = Counter()
        self._buffers: dict[int, OrderedDict[str, Buffers]] = {}
        self.built: list[nn.Module] = []
        self.running: list[nn.Module] = []

    def install(self) -> None:
        construct = nn.Module.__init__
        call: Callable[..., Any] = nn.Module._call_impl

        @functools.wraps(construct)
        def constructing(module: nn.Module, *args: Any, **kwargs: Any) -> None:
            construct(module, *args, **kwargs)
            self._identity(module)
            self.built.append(module)
            self._built_at[id(module)] = self._stacks.capture()

        @functools.wraps(call)
        def calling(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            self.running.append(module)
            try:
                if self._isolate:
                    return self._isolated(module, functools.partial(call, module, *args, **kwargs), args, kwargs)
                return call(module, *args, **kwargs)
            finally:
                self.running.pop()

        nn.Module.__init__ = constructing  # type: ignore[method-assign, assignment]
        nn.Module._call_impl = calling  # type: ignore[method-assign, assignment]

    def in_place_layer(self) -> Stack:
        """Where the running module was built, if that is where it was told to work in place."""
        if self.running and vars(self.running[-1]).get("inplace"):
            return self._built_at.get(id(self.running[-1]), ())
        return ()

    def is_repeat(self, stack: Stack) -> bool:
        return bool(self._repeats) and any((frame.file, frame.line) in self._repeats for frame in stack)

    def _identity(self, module: nn.Module) -> str:
        if id(module) not in self._identities:
            name = type(module).__name__
            self._of_class[name] += 1
            self._identities[id(module)] = (module, f"{name}{self._of_class[name]}")
        return self._identities[id(module)][1]

    def _isolated(self, module: nn.Module, call: Callable[[], Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Draw from a stream that depends on the module and its input, so not on the order of calls."""
        with unseen():
            inputs = [fingerprint(t) for t in tensors_in(map(unwrapped, [*args, *kwargs.values()])) if address(t)]
        key = f"{self._identity(module)}{inputs}"
        is_repeat = self._calls[key] > 0 and bool(self._repeats) and self.is_repeat(self._stacks.capture())
        self._calls[key] += not is_repeat
        generators = [torch.default_generator, *torch.cuda.default_generators]
        states = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.manual_seed(zlib.crc32(f"{key}{self._calls[key]}".encode()))
        current = self._rewind_buffers(module, key, is_repeat) if self._repeats and len(self.running) == 1 else []
        try:
            return call()
        finally:
            for generator, state in zip(generators, states):
                generator.set_state(state)
            for owner, buffers in current:
                owner._buffers.update(buffers)

    def _rewind_buffers(self, module: nn.Module, key: str, is_repeat: bool) -> Buffers:
        """Remember the buffers that a call sees, or lend them to its repeat. Gives what to restore afterwards."""
        seen = self._buffers.setdefault(id(module), OrderedDict())
        current = [(owner, dict(owner._buffers)) for owner in module.modules() if owner._buffers]
        if is_repeat and key in seen:
            for owner, buffers in _copied(seen[key]):
                owner._buffers.update(buffers)
            return current
        seen[key] = _copied(current)
        seen.move_to_end(key)
        if len(seen) > REMEMBERED_CALLS:
            seen.popitem(last=False)
        return []


def _copied(buffers: Buffers) -> Buffers:
    with unseen():
        return [
            (owner, {name: b.clone() for name, b in own.items() if b is not None and not b.requires_grad})
            for owner, own in buffers
        ]
