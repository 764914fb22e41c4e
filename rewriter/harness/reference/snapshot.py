"""Copies what autograd saves, so that a backward gives the gradient of the forward that really ran."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from ...protocol.hazard import Stack, Write
from ..trace.graph import Node, node_of, now
from ..trace.stacks import Stacks
from ..trace.tensors import address, equal, return_free_memory, unseen

LARGE = 1 << 15  # elements; from here on, a saved tensor is copied only when it is about to be written
KEPT_BYTES = 64 << 20  # of graphs that plain torch would have freed, beyond each backward call's latest


@dataclass
class StorageWrite:
    """The latest write to a storage from one call stack."""

    stack: Stack
    is_update: bool = False
    optimizer: object = None
    is_put_back: bool = False
    restores: bool = False
    """It undoes earlier changes to a weight."""
    write: Write = field(default_factory=Write)
    tick: float = 0
    when: int = 0


class Storage:
    """Lives as long as a saved tensor uses the storage."""

    def __init__(self) -> None:
        self.changes: dict[Stack, StorageWrite] = {}
        self.copies: weakref.WeakValueDictionary[object, torch.Tensor] = weakref.WeakValueDictionary()
        self.uncopied: weakref.WeakSet[Saved] | None = None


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
        self.is_checked = True
        """torch would compare its version."""
        self.kind = kind_of(tensor)
        self.copy: torch.Tensor | None = None

    def take_copy(self) -> None:
        if (live := self.live) is not None and live._version == self.version:
            view = (live.storage_offset(), live.shape, live.stride(), live.dtype)
            self.copy = self.storage.copies.get(view)
            if self.copy is None or not equal(self.copy, live):  # a weight used at each time step is copied once
                self.copy = self.storage.copies[view] = live.clone()

    def changes(self) -> list[StorageWrite]:
        return [change for change in self.storage.changes.values() if change.tick > self.tick]

    def differs(self) -> bool:
        if self.live is None:
            return False
        original = self.original()
        is_rebound = original is not None and address(original) != address(self.live)
        return is_rebound or (self.copy is not None and not equal(self.live, self.copy))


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
    def __init__(self, stacks: Stacks, on_lost: Callable[[], None], *, is_frugal: bool) -> None:
        """If `is_frugal`, memory is saved on a guess. Where that was wrong, `on_lost` is called."""
        self._is_frugal = is_frugal
        self._stacks = stacks
        self._on_lost = on_lost
        self._storages: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
        self._used: list[Saved] = []
        self._invalid: list[InvalidSavedTensor] = []
        self._latest: dict[Stack, Freed] = {}
        self._retired: deque[Freed] = deque()
        self._retired_bytes = 0
        self._backwards = 0
        self.has_uncopied = False
        self.overwritten_kinds: set[str] = set()
        self.tick = 0
        self.operation: Stack | None = None
        """The stack of the operation that is running, if the tracer saw it start."""
        self.fresh: list[Saved] = []
        """What that operation has saved."""

    def install(self) -> None:
        torch._C._autograd._push_saved_tensors_default_hooks(self._pack, self._unpack)

    @contextmanager
    def during(self, stack: Stack) -> Iterator[None]:
        """Around a custom Function, which saves after the operations inside it have run."""
        outer, self.operation, self.fresh = self.operation, stack, []
        try:
            yield
        finally:
            self.operation = outer

    def protect(self, tensor: torch.Tensor) -> None:
        """The tensor is about to be written, or handed to something that may write it unseen."""
        storage = self._storages.get(address(tensor)) if self.has_uncopied else None
        while storage is not None and storage.uncopied:
            storage.uncopied.pop().take_copy()

    def adopt_attributes(self, node: Node) -> None:
        """Treats what a custom Function keeps on its `ctx` as saved. Other tensors there may be meant to change."""
        kept: dict[str, Saved] = {}
        for name, value in vars(node).items():
            is_in_graph = isinstance(value, torch.Tensor) and value.requires_grad
            if is_in_graph and isinstance(saved := self._pack(value), Saved):
                saved.is_checked = False
                kept[name] = saved

        def restore(_: object) -> None:
            for name, saved in kept.items():
                value = self._unpack(saved)
                if value is not saved.live:
                    setattr(torch._C._current_autograd_node(), name, value)

        if kept:
            node.register_prehook(restore)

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
            if frees and saved.is_checked and saved.freed_by is None:
                saved.freed_by = change
        if frees:
            self._retire(stack, used)
        return invalid

    def _retire(self, stack: Stack, used: list[Saved]) -> None:
        """A running total of losses keeps every graph alive, and memory must not grow with the steps."""
        held = (saved.live if saved.copy is None else saved.copy for saved in used)
        size = sum({tensor.data_ptr(): tensor.nbytes for tensor in held if tensor is not None}.values())
        if self._is_frugal and size > KEPT_BYTES:
            for saved in used:
                saved.live = saved.copy = None
            return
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
            if tensor.layout != torch.strided or not (place := address(tensor)):
                return tensor.detach().clone()
            storage = self._storages.get(place)
            if storage is None:
                storage = self._storages[place] = Storage()
            saved = Saved(tensor, storage, self.operation or self._stacks.capture(), self.tick)
            # NumPy writes to what it shares, and kernels to their workspace, with no call that we would see first.
            is_plain = tensor.numel() >= LARGE and tensor.dtype != torch.uint8 and tensor.untyped_storage().resizable()
            if self._is_frugal and is_plain:
                storage.uncopied = storage.uncopied or weakref.WeakSet()
                storage.uncopied.add(saved)
                self.has_uncopied = True
            else:
                saved.take_copy()
            if self.operation is not None:
                self.fresh.append(saved)
            return saved

    def _unpack(self, saved: Saved | torch.Tensor) -> torch.Tensor:
        if isinstance(saved, torch.Tensor):
            return saved
        if saved.live is None or (saved.copy is None and saved.live._version != saved.version):
            self._on_lost()
            raise RuntimeError("Trying to backward through the graph a second time, long after it was freed")
        with unseen():
            node = torch._C._current_autograd_node()
            is_refused = saved.is_checked and saved.live._version != saved.version
            differs = saved.differs()
            is_silent = not is_refused and (differs or any(change.is_put_back for change in saved.changes()))
            is_silent = is_silent and not _is_scratch(saved, node)
            if node is not None:
                self._used.append(saved)
                if is_refused or is_silent or saved.freed_by:
                    self._invalid.append(
                        InvalidSavedTensor(saved, node, is_refused or is_silent, is_silent, saved.freed_by)
                    )
                if is_refused:
                    self.overwritten_kinds.add(saved.kind)
            if not differs or saved.copy is None:
                return saved.live
            return saved.copy.clone() if hasattr(node, "_forward_cls") else saved.copy  # a custom backward may write


def kind_of(tensor: torch.Tensor) -> str:
    return type(node_of(tensor)).__name__


def copy_only(kinds: tuple[str, ...]) -> None:
    """The cheapest reference: no stacks and no checks. Any other fault shows as a difference from the edited run."""

    def pack(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().clone() if kind_of(tensor) in kinds else tensor.detach()

    torch._C._autograd._push_saved_tensors_default_hooks(pack, lambda tensor: tensor)


def _is_scratch(saved: Saved, node: Node) -> bool:
    """Kernels change some of what they save: BatchNorm its running statistics, the CPU LSTM its workspace."""
    if saved.changes() or saved.copy is None:
        return False
    return bool(getattr(node, "_saved_training", False)) or saved.copy.dtype == torch.uint8
