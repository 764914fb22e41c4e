"""Copies what autograd saves, so that a backward gives the gradient of the forward that really ran."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from ...protocol.hazard import Stack, Write
from ..trace.graph import Node, now
from ..trace.stacks import Stacks
from ..trace.tensors import address, equal, return_free_memory, unseen

KEPT_BYTES = 64 << 20  # of graphs that plain torch would have freed, beyond each backward call's latest


@dataclass
class StorageWrite:
    """The latest write to a storage from one call stack."""

    stack: Stack
    is_update: bool = False
    optimizer: object = None
    is_put_back: bool = False
    write: Write = field(default_factory=Write)
    tick: float = 0
    when: int = 0


class Storage:
    """Lives as long as a saved tensor uses the storage."""

    def __init__(self) -> None:
        self.changes: dict[Stack, StorageWrite] = {}
        self.copies: weakref.WeakValueDictionary[object, torch.Tensor] = weakref.WeakValueDictionary()


class Saved:
    def __init__(self, tensor: torch.Tensor, storage: Storage, stack: Stack, tick: float) -> None:
        self.original = weakref.ref(tensor)
        self.live: torch.Tensor | None = tensor.detach()  # shares the version counter, but not the graph
        self.version = tensor._version
        self.storage = storage
        self.stack = stack
        self.tick = tick
        self.is_result = False
        self.aliases: tuple[str, ...] = ()
        self.freed_by: StorageWrite | None = None
        self.last_use = 0
        view = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
        copy = storage.copies.get(view)
        if copy is None or not equal(copy, self.live):  # a weight used at each time step is copied once
            copy = storage.copies[view] = self.live.clone()
        self.copy: torch.Tensor | None = copy

    def changes(self) -> list[StorageWrite]:
        return [change for change in self.storage.changes.values() if change.tick > self.tick]

    def differs(self) -> bool:
        if self.live is None or self.copy is None:
            return False
        original = self.original()
        is_rebound = original is not None and address(original) != address(self.live)
        return is_rebound or not equal(self.live, self.copy)


@dataclass(frozen=True)
class InvalidSavedTensor:
    """A saved tensor that plain torch would have refused, or silently read with other values."""

    saved: Saved
    node: Node
    is_changed: bool
    is_silent: bool
    freed_by: StorageWrite | None


@dataclass(frozen=True)
class Freed:
    """What plain torch would have freed in one backward."""

    backward: int
    size: int
    saved: list[weakref.ref[Saved]]


class Snapshots:
    def __init__(self, stacks: Stacks, on_lost: Callable[[], None]) -> None:
        self._stacks = stacks
        self._on_lost = on_lost
        self._storages: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
        self._used: list[Saved] = []
        self._invalid: list[InvalidSavedTensor] = []
        self._latest: dict[Stack, Freed] = {}
        self._retired: deque[Freed] = deque()
        self._retired_bytes = 0
        self._backwards = 0
        self.tick = 0
        self.operation: Stack | None = None
        """The stack of the operation that is running, if the tracer saw it start."""
        self.fresh: list[Saved] = []
        """What that operation has saved."""

    def install(self) -> None:
        torch._C._autograd._push_saved_tensors_default_hooks(self._pack, self._unpack)

    def note(self, tensor: torch.Tensor, change: StorageWrite) -> None:
        storage = self._storages.get(address(tensor))
        if storage is not None:
            self.tick += 1
            change.tick, change.when = self.tick, now()
            storage.changes[change.stack] = change

    def end_backward(self, stack: Stack, *, frees: bool) -> list[InvalidSavedTensor]:
        used, self._used = self._used, []
        invalid, self._invalid = self._invalid, []
        self._backwards += 1
        change = StorageWrite(stack, when=now())
        for saved in used:
            saved.last_use = self._backwards
            if frees and saved.freed_by is None:
                saved.freed_by = change
        if frees:
            self._retire(stack, used)
        return invalid

    def _retire(self, stack: Stack, used: list[Saved]) -> None:
        """A running total of losses keeps every graph alive, and memory must not grow with the steps."""
        size = sum({id(saved.copy): saved.copy.nbytes for saved in used if saved.copy is not None}.values())
        if stack in self._latest:  # carried state would have led this backward into that graph by now
            self._retired.append(self._latest[stack])
            self._retired_bytes += self._latest[stack].size
        self._latest[stack] = Freed(self._backwards, size, [weakref.ref(saved) for saved in used])
        if self._retired_bytes <= KEPT_BYTES:
            return
        while self._retired_bytes > KEPT_BYTES // 2:
            freed = self._retired.popleft()
            self._retired_bytes -= freed.size
            for saved in filter(None, (reference() for reference in freed.saved)):
                if saved.last_use == freed.backward:
                    saved.live = saved.copy = None
        return_free_memory()

    def _pack(self, tensor: torch.Tensor) -> Saved | torch.Tensor:
        with unseen():
            if tensor.layout != torch.strided or not address(tensor):
                return tensor.detach().clone()
            storage = self._storages.get(address(tensor))
            if storage is None:
                storage = self._storages[address(tensor)] = Storage()
            saved = Saved(tensor, storage, self.operation or self._stacks.capture(), self.tick)
            if self.operation is not None:
                self.fresh.append(saved)
            return saved

    def _unpack(self, saved: Saved | torch.Tensor) -> torch.Tensor:
        if isinstance(saved, torch.Tensor):
            return saved
        if saved.live is None or saved.copy is None:
            self._on_lost()
            raise RuntimeError("Trying to backward through the graph a second time, long after it was freed")
        with unseen():
            node = torch._C._current_autograd_node()
            is_refused = saved.live._version != saved.version
            differs = saved.differs()
            is_silent = not is_refused and (differs or any(change.is_put_back for change in saved.changes()))
            is_silent = is_silent and not _is_scratch(saved, node)
            if node is not None:
                self._used.append(saved)
                if is_refused or is_silent or saved.freed_by:
                    self._invalid.append(
                        InvalidSavedTensor(saved, node, is_refused or is_silent, is_silent, saved.freed_by)
                    )
            return saved.copy if differs else saved.live


def _is_scratch(saved: Saved, node: Node) -> bool:
    """Kernels change some of what they save: BatchNorm its running statistics, the CPU LSTM its workspace."""
    if saved.changes() or saved.copy is None:
        return False
    return bool(getattr(node, "_saved_training", False)) or saved.copy.dtype == torch.uint8
