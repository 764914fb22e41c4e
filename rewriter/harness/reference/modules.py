"""Follows module calls. In a pinned run, no call depends on the order of calls, or on how many came before."""

from __future__ import annotations

import functools
import sys
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ...protocol.hazard import Stack
from ..trace.graph import marks_of, node_of
from ..trace.marks import COMPUTED_AS
from ..trace.names import unwrapped
from ..trace.stacks import Stacks
from ..trace.tensors import address, describe, fingerprint, pass_on, tensors_in, unseen
from .snapshot import Snapshots, StorageWrite

STANDS_FOR_STATISTICS = "__stands_for_statistics__"  # true of a stand-in whose real layer may keep running statistics
POWER_ITERATION = ("_u", "_v")  # how the buffers of spectral norm end


class Modules:
    def __init__(self, stacks: Stacks, snapshots: Snapshots, *, isolate: bool, repeats: set[tuple[str, int]]) -> None:
        self._stacks = stacks
        self._snapshots = snapshots
        self._isolate = isolate
        self._repeats = repeats
        self._of_class: Counter[str] = Counter()
        self._identities: dict[int, tuple[nn.Module, str]] = {}
        self._built_at: dict[int, Stack] = {}
        self._calls: Counter[str] = Counter()
        self._copies: dict[tuple[int, str], torch.Tensor] = {}
        self._repeated: dict[Stack, list[dict[Any, Any]]] = {}
        self.built: list[nn.Module] = []
        self.running: list[nn.Module] = []

    def install(self) -> None:
        call: Callable[..., Any] = nn.Module._call_impl

        def noting(construct: Callable[..., None]) -> Callable[..., None]:
            @functools.wraps(construct)
            def constructing(module: nn.Module, *args: Any, **kwargs: Any) -> None:
                construct(module, *args, **kwargs)
                self.identity(module)
                self.built.append(module)
                self._built_at[id(module)] = self._stacks.capture()

            return constructing

        @functools.wraps(call)
        def calling(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            self.running.append(module)
            try:
                if self._isolate:
                    return self._isolated(module, functools.partial(call, module, *args, **kwargs), args, kwargs)
                return call(module, *args, **kwargs)
            finally:
                self.running.pop()

        for name in ("__init__", "__setstate__"):  # a copy is made by the second
            setattr(nn.Module, name, noting(getattr(nn.Module, name)))
        nn.Module._call_impl = calling  # type: ignore[method-assign, assignment]

    def in_place_layer(self) -> Stack:
        """Where the running module was built, if that is where it was told to work in place."""
        if self.running and vars(self.running[-1]).get("inplace"):
            return self._built_at.get(id(self.running[-1]), ())
        return ()

    def is_repeat(self, stack: Stack) -> bool:
        return bool(self._repeats) and any((frame.file, frame.line) in self._repeats for frame in stack)

    def identity(self, module: nn.Module) -> str:
        if id(module) not in self._identities:
            name = type(module).__name__
            self._of_class[name] += 1
            self._identities[id(module)] = (module, f"{name} number {self._of_class[name]}")
        return self._identities[id(module)][1]

    def _isolated(self, module: nn.Module, call: Callable[[], Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Draw from a stream that depends on the module and its input, so not on the order of calls."""
        with unseen():
            given = [t for t in tensors_in(map(unwrapped, [*args, *kwargs.values()])) if address(t)]
            inputs = [fingerprint(t) for t in given]
            # A weight is nudged at its first use, which may lie inside this call.
            sources = [id(t) if t.requires_grad and node_of(t) is None else known for t, known in zip(given, inputs)]
        key = f"{self.identity(module)}{inputs}"
        is_repeat = self._calls[key] > 0 and bool(self._repeats) and self.is_repeat(self._stacks.capture())
        self._calls[key] += not is_repeat
        generators = [torch.default_generator, *torch.cuda.default_generators]
        if sys.platform == "darwin" and torch.backends.mps.is_available():
            generators.append(torch.mps._get_default_mps_generator())
        states = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.manual_seed(zlib.crc32(f"{key}{self._calls[key]}".encode()))
        statistics = self._lend_statistics(module)
        try:
            result = pass_on(call)
        finally:
            for generator, state in zip(generators, states):
                generator.set_state(state)
            module._buffers.update(statistics)
        with unseen():
            results = [unwrapped(it) for it in (result if type(result) in (list, tuple) else [result])]
            made = [marks_of(tensor) for tensor in tensors_in(results) if node_of(tensor) is not None]
        for marks in made if len(self.running) == 1 else ():
            marks[COMPUTED_AS] = f"{self.identity(module)}{sources}"
        advances = statistics or (module.training and getattr(type(module), STANDS_FOR_STATISTICS, False))
        if advances and self._repeats and self.is_repeat(stack := self._stacks.capture()):
            self._repeated.setdefault(stack, []).extend(made)
        return result

    def _lend_statistics(self, module: nn.Module) -> dict[str, torch.Tensor | None]:
        """Let the call advance copies of the statistics that torch's own layers keep. Gives the originals."""
        is_norm = isinstance(module, nn.modules.batchnorm._NormBase)
        own = module._buffers.items() if module.training else ()
        found = {name: b for name, b in own if b is not None and (is_norm or name.endswith(POWER_ITERATION))}
        with unseen():
            for name, buffer in found.items():
                if not nn.parameter.is_lazy(buffer):
                    module._buffers[name] = buffer.clone() if is_norm else self._lent(module, name, buffer)
                    self._snapshots.note(buffer, StorageWrite(self._stacks.capture(), is_put_back=True))
        return dict(found)

    def _lent(self, module: nn.Module, name: str, buffer: torch.Tensor) -> torch.Tensor:
        """The same copy each time: a project's own spectral norm may write what its last call has saved."""
        copy = self._copies.get((id(module), name))
        if copy is None or (describe(copy), copy.device) != (describe(buffer), buffer.device) or buffer.requires_grad:
            copy = self._copies[id(module), name] = buffer.clone()
        self._snapshots.protect(copy)
        copy.data.copy_(buffer.detach())
        return copy

    def needless_repeats(self) -> tuple[Stack, ...]:
        """New forwards that advance such statistics, and that no backward ever used."""
        return tuple(s for s, marks in self._repeated.items() if not any("traversed" in mark for mark in marks))
