"""Sees each call into torch from above autograd, so also the writes that autograd refuses."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import TorchFunctionMode

from ...protocol.hazard import Hazard, Stack, Write
from ...tables.errors import refusal
from ..reference import refusals
from ..reference.cuts import TOTAL
from ..reference.snapshot import StorageWrite
from . import marks, names
from .graph import node_of
from .instructions import use_in
from .readings import LEAVES_TORCH
from .stacks import by_line
from .tensors import address, tensors_in

if TYPE_CHECKING:
    from .tracer import Tracer

IGNORED = {
    *("size", "dim", "numel", "nelement", "ndimension", "stride", "storage_offset", "element_size", "data_ptr"),
    *("is_floating_point", "is_complex", "is_contiguous", "untyped_storage", "__len__", "__hash__", "__deepcopy__"),
    *("backward", "grad", "register_hook", "retain_grad", "requires_grad_", "share_memory_", "detach_"),
    "_has_compatible_shallow_copy_type",
}
SHARES_MEMORY = {"numpy", "__array__", "__dlpack__", "data_ptr", "storage", "untyped_storage"}
HANDS_ON = {"clone", "detach", "to", "view", "view_as", "reshape", "__getitem__"}
COMPUTED_PROPERTIES = {"T", "mT", "H", "mH"}
WRITING_OPERATORS = {
    "__setitem__",
    *(f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")),
}
REBIND, GRADIENT = "data =", ".grad"
SMALL = 4096  # elements
ELEMENTS_PER_WORK = 10_000


def is_write(name: str, kwargs: dict[str, Any]) -> bool:
    is_named_so = (name.endswith("_") and not name.endswith("__")) or name in WRITING_OPERATORS or name == REBIND
    return is_named_so or bool(kwargs and (kwargs.get("inplace") or kwargs.get("out") is not None))


@dataclass
class TorchCall:
    func: Callable[..., Any]
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    frames: list[FrameType]
    stack: Stack

    def __post_init__(self) -> None:
        self.operands = list(tensors_in([*self.args, *self.kwargs.values()]))
        self.targets = self._targets()

    def _targets(self) -> list[torch.Tensor]:
        if self.kwargs.get("out") is not None:
            return list(tensors_in([self.kwargs["out"]]))
        if is_write(self.name, self.kwargs):
            return list(tensors_in(self.args[:1])) or self.operands[:1]
        return []

    @property
    def frame(self) -> FrameType | None:
        return self.frames[-1] if self.frames else None


class Operations(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer
        self._last_writes: dict[int, StorageWrite] = {}
        self._just_computed = 0
        """The address of the last operation's result, unless that only handed a tensor on."""
        self.is_paused = False
        self.on_next_forward: Callable[[], None] | None = None
        self.weight_reads = 0
        self.work = 0
        """Operations so far, a large one counting as several: a measure of time that load does not change."""
        self.gradients_read: set[int] = set()
        """The `id` of each tensor whose `.grad` the program has asked for since the last backward."""
        self.augmented: dict[object, Hazard] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._tracer.clock.is_needed:
            with self._tracer.clock:
                return self._trace(func, args, kwargs or {})
        return self._trace(func, args, kwargs or {})

    def _trace(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._tracer.snapshots.has_uncopied and getattr(func, "__name__", "") in SHARES_MEMORY:
            self._tracer.snapshots.protect(args[0])
        name = _name_of(func)
        if self.is_paused:
            return self._untraced(func, name, args, kwargs)
        if name == GRADIENT:
            self.gradients_read.add(id(args[0]))
            reader = sys._getframe(2).f_globals.get("__name__", "")
            if not reader.startswith("torch."):  # `zero_grad` reads it too
                self._tracer.hazards.fates.note_read(args[0])
        has_tensor = (args and isinstance(args[0], torch.Tensor)) or [*tensors_in([*args, *kwargs.values()])]
        if name is None or name == GRADIENT or not has_tensor:
            return func(*args, **kwargs)
        frames, stack = self._tracer.stacks.here()
        call = TorchCall(func, name, self._tracer.leaf_writes.redirected(args, frames), kwargs, frames, stack)
        self._use_weights(call)
        self._tracer.twins.note(call.operands)
        if self.on_next_forward and torch.is_grad_enabled() and any(each.requires_grad for each in call.operands):
            self.on_next_forward()
        comparison = marks.comparison_in(name, call.operands) if torch.is_grad_enabled() else None
        total = marks.total_in(name, call.args, call.frame) if torch.is_grad_enabled() else None
        snapshots = self._tracer.snapshots
        outer, snapshots.operation, snapshots.fresh = snapshots.operation, call.stack, []
        try:
            result = self._write(call) if call.targets else self._apply(call)
        finally:
            snapshots.operation = outer
        self._tracer.timeline.claim(call.stack, in_module=bool(self._tracer.modules.running))
        is_bare = torch.is_grad_enabled() and not self._tracer.modules.running
        formula = marks.of_weights_alone(name, [*args, *kwargs.values()], call.operands) if is_bare else None
        self._note(call, result, {marks.COMPARISON: comparison, TOTAL: total, marks.COMPUTED_AS: formula})
        return result

    def _untraced(self, func: Any, name: str | None, args: Any, kwargs: dict[str, Any]) -> Any:
        """Within a step, only a refusal is of interest: a project's own optimizer may lack `no_grad`."""
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if name is None or refusal(error) != "leaf-write":
                raise
        return self._write_leaf(TorchCall(func, name, args, kwargs, *self._tracer.stacks.here()))

    def _use_weights(self, call: TorchCall) -> None:
        if torch.is_grad_enabled() or self._tracer.modules.running:
            weights = self._tracer.weights
            for operand in call.operands:
                if weights.is_weight(operand) and not (call.targets and operand is call.targets[0]):
                    weights.use(operand)
                    self.weight_reads += 1
                elif (
                    not self._tracer.has_trained
                    and operand.requires_grad
                    and not call.targets
                    and node_of(operand) is None
                ):
                    weights.used_unowned[id(operand)] = operand

    def _apply(self, call: TorchCall) -> Any:
        if call.name == "dropout" and call.targets and _drops_from_a_leaf(call):
            return self._write_leaf(call)  # torch would draw a mask before it refuses
        try:
            return call.func(*call.args, **call.kwargs)
        except RuntimeError as error:
            kind = refusal(error)
            if kind is None:
                raise
        if kind == "leaf-write":
            return self._write_leaf(call)
        # A view may be refused only when it is read, after a write to its base.
        earlier = (self._last_writes.get(address(operand)) for operand in call.operands if not call.targets)
        self._tracer.hazards.refused(kind, next(filter(None, earlier), None) or self.change_by(call))
        if kind == "out-argument":
            return refusals.through_result(call.func, call.args, call.kwargs)
        return call.func(*refusals.as_slices(call.args), **call.kwargs)

    def _write_leaf(self, call: TorchCall) -> Any:
        tracer = self._tracer
        change = self.change_by(call)
        write = tracer.leaf_writes.meet(change.write, call.stack, call.frame, call.operands, self._in_forward(call))
        change.write = replace(change.write, is_update=not write.is_copied, is_weight=write.is_parameter)
        tracer.hazards.refused("leaf-write", change)
        tracer.weights.was_initialised_late |= not tracer.has_trained
        if not write.is_copied:
            with torch.no_grad():
                return call.func(*call.args, **call.kwargs)
        target = call.targets[0]
        if tracer.weights.is_weight(target):
            tracer.weights.use(target)
        call.targets = [tracer.leaf_writes.copy_of(target, write, call.frame)]
        result = call.func(call.targets[0], *call.args[1:], **call.kwargs)
        # `self.weight *= x` assigns its result, which must still be the Parameter.
        use = use_in(call.frame)
        is_kept = use.augments == "part" and (use.target is None or write.is_parameter)
        return target if is_kept and result is not None else result

    def _write(self, call: TorchCall) -> Any:
        tracer = self._tracer
        change = self.change_by(call)
        weights = [weight for weight in map(tracer.weights.behind, call.targets) if weight is not None]
        values = [weight.detach().clone() for weight in weights] if tracer.weights.is_pinning else []
        aliases = [target.detach() for target in call.targets]
        for target in aliases:
            tracer.snapshots.protect(target)
        result = self._apply(call)
        if weights and tracer.weights.behind(call.targets[0]) is None and call.name != REBIND:
            weights = values = []  # it went to a copy
        if call.name != REBIND:
            aliases = call.targets
        for saved in tracer.snapshots.fresh:
            if saved.live is not None and saved.live._version == saved.version:
                saved.tick += len(aliases)  # saved after this write, as `relu_` saves its result
        for weight, value in zip(weights, values):
            tracer.order.note_write(weight, call.name, [*call.args, *call.kwargs.values()])
            if weight.shape == value.shape:
                by_copy = call.name in ("copy_", REBIND) and address(call.operands[-1]) != self._just_computed
                change.restores |= tracer.weights.is_restored(weight, value, by_copy=by_copy)
                weight.data.copy_(value) if call.name != REBIND else setattr(weight, "data", value.to(weight))
        change.is_update = bool(weights) and not self._in_forward(call)
        change.is_put_back = bool(values) and call.name != REBIND
        for alias in aliases:
            tracer.snapshots.note(alias, change)
            tracer.updates.note_write(call.name, alias, call.args)
        tracer.snapshots.tick += len(aliases)
        for weight in weights:
            tracer.weight_written(weight, change)
        if call.targets[0].requires_grad and not weights:
            self._note_recorded_write(call, change)
        return result

    def _note_recorded_write(self, call: TorchCall, change: StorageWrite) -> None:
        if len(self._last_writes) > 1000:
            self._last_writes.clear()
        self._last_writes[address(call.targets[0])] = change
        if torch.is_grad_enabled() and use_in(call.frame).augments:
            line = by_line(call.stack[-1:])
            known = self.augmented.setdefault(line, Hazard("overwritten", call.stack, write=change.write))
            if change.write.promotes:
                self.augmented[line] = replace(known, write=replace(known.write, promotes=True))

    def change_by(self, call: TorchCall) -> StorageWrite:
        target, others = (call.targets or call.operands)[0], call.operands[1:]
        promotes = any(
            other.dtype != torch.bool and torch.result_type(target, other) != target.dtype for other in others
        )
        takes_numbers = all(other.dtype == torch.bool for other in others)
        module, library = self._tracer.modules.in_place_layer(), self._tracer.stacks.library_line()
        is_option = bool(call.kwargs.get("inplace")) and not use_in(call.frame).is_discarded
        write = Write(call.name, promotes, takes_numbers, module=module, library=library, is_option=is_option)
        return StorageWrite(call.stack, write=write)

    def _in_forward(self, call: TorchCall) -> bool:
        return bool(self._tracer.modules.running) or any(frame.function == "forward" for frame in call.stack)

    def _note(self, call: TorchCall, returned: object, meanings: dict[str, str | None]) -> None:
        tracer = self._tracer
        results = list(tensors_in([returned]))
        result = results[0] if results else None
        if call.name not in HANDS_ON:
            self._just_computed = address(result) if result is not None and not call.targets else 0
        self.work += 1 + sum(operand.numel() for operand in call.operands[:2]) // ELEMENTS_PER_WORK
        is_overwritten = call.targets and tracer.weights.behind(call.targets[0]) is not None
        sources = call.operands[len(call.targets) :] if is_overwritten else call.operands
        results = [] if is_overwritten else results or call.targets
        tracer.order.note_operation(call.stack, sources, results, in_module=bool(tracer.modules.running))
        is_named = bool(tracer.snapshots.fresh) and call.stack in tracer.hazards.overwritten
        is_named = is_named and tracer.may_name(call.stack)
        in_sight = [item for f in call.frames[-3:] for item in names.reachable(dict(f.f_locals))] if is_named else []
        for saved in tracer.snapshots.fresh:
            assert saved.live is not None
            place = address(saved.live)
            saved.is_result = not any(address(operand) == place for operand in call.operands) or bool(call.targets)
            saved.aliases = tuple(
                path.whole
                for path, value in in_sight
                if issubclass(type(value), torch.Tensor) and address(value) == place
            )
            is_numpy = not saved.live.untyped_storage().resizable()
            saved.is_result &= not is_numpy
            # Watching every batch from NumPy line by line would be slow, so later on only where one has changed.
            is_early = is_numpy and not tracer.has_trained and saved.live.numel() <= SMALL
            if is_early or saved.stack in tracer.hazards.unexplained:
                tracer.lines.watch(saved, tracer.snapshots)
        is_passed_through = any(result is operand for operand in call.operands[len(call.targets) :])
        if result is not None and not is_passed_through and node_of(result) is not None:
            marks.mark(call.name, call.args, call.operands, result, meanings)
        if call.stack and not tracer.modules.is_repeat(call.stack):
            if call.name in LEAVES_TORCH:
                tracer.readings.note_read(call.stack, call.operands[0], tracer.order.origin(call.operands[:1]))
                tracer.state.note_array(call.stack, returned)
            elif result is not None:
                tracer.readings.note_result(call.stack, call.name, call.operands, result)


class WritesInBackward(TorchFunctionMode):
    """Inside a custom backward, where nothing else is traced."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, tracer = _name_of(func), kwargs or {}, self._tracer
        if name is None or not is_write(name, kwargs):
            return func(*args, **kwargs)
        call = TorchCall(func, name, args, kwargs, *tracer.stacks.here())
        for target in call.targets:
            tracer.snapshots.protect(target)
            tracer.snapshots.note(target, tracer.operations.change_by(call))
        return func(*args, **kwargs)


def _drops_from_a_leaf(call: TorchCall) -> bool:
    target, is_active = call.targets[0], call.kwargs.get("training") and call.kwargs.get("p")
    return (
        bool(is_active) and torch.is_grad_enabled() and target.requires_grad and target._base is None and target.is_leaf
    )


def _name_of(func: Any) -> str | None:
    name: str = getattr(func, "__name__", "")
    if name in ("__get__", "__set__"):
        attribute: str = getattr(func.__self__, "__name__", "")
        if name == "__set__":
            return REBIND if attribute == "data" else None
        return GRADIENT if attribute == "grad" else attribute if attribute in COMPUTED_PROPERTIES else None
    return None if name in IGNORED else name
