"""Records the gradients that each update receives, and says when a run has made enough of them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Final, Literal

import torch

from ...protocol.codec import Sketch
from ...protocol.report import Step, Stream
from . import names
from .stacks import Stacks
from .tensors import address, describe, fingerprint, sketch

BY_HAND: Final = "by hand"
BACKWARD: Final = "backward"
UNEVEN = 5  # how many times `steps` one optimizer may take while another catches up


def parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"]]


class Updates:
    def __init__(self, stacks: Stacks, owned: set[int], *, steps: int, sum_loops: bool) -> None:
        self._stacks = stacks
        self.owned = owned
        self._steps = steps
        self._sum_loops = sum_loops
        self.optimizers: list[torch.optim.Optimizer] = []
        self.modules: list[torch.nn.Module] = []
        """To name the parameters of a model that no variable in sight holds."""
        self.streams: dict[str, Stream] = {}
        self._counts: Counter[str] = Counter()
        self._leaf_keys: dict[int, tuple[torch.Tensor, str]] = {}
        self._alike: Counter[str] = Counter()
        self._by_hand: Step | None = None
        self._unclipped: dict[int, Sketch] = {}
        self._gradient_addresses: set[int] = set()
        self._clipping: set[str] = set()
        self._with_gradient: set[int] = set()
        self.overwritten: set[int] = set()
        """The `id` of weights that the program sets itself, as it does a target network's."""
        self.continues_loop = False
        self.stale_for: set[object] = set()
        """The optimizers whose own steps spoilt a backward since they last stepped."""

    def watch_clipping(self) -> None:
        for name in ("clip_grad_norm_", "clip_grad_value_"):
            clip = getattr(torch.nn.utils, name)
            for module in (torch.nn.utils, torch.nn.utils.clip_grad):
                setattr(module, name, self._noting_limits(clip))

    def _noting_limits(self, clip: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(clip)
        def clipping(*args: Any, **kwargs: Any) -> Any:
            self._clipping.add(call_text(clip.__name__, [*args, *kwargs.values()]))
            return clip(*args, **kwargs)

        return clipping

    def note_write(self, operation: str, target: torch.Tensor, args: Sequence[Any]) -> None:
        """Clipping by hand, unscaling, or anything else between the last backward and the step."""
        if address(target) in self._gradient_addresses and "zero_" not in operation:
            self._clipping.add(call_text(operation, args))

    def key(self, optimizer: torch.optim.Optimizer) -> str:
        if not any(known is optimizer for known in self.optimizers):
            self.optimizers.append(optimizer)
        return str(next(number for number, known in enumerate(self.optimizers) if known is optimizer))

    def end_backward(self, leaves: Sequence[torch.Tensor], gradients: Sequence[Any], *, is_owned: bool) -> None:
        self._by_hand = None
        self._clipping.clear()
        self._with_gradient.update(id(leaf) for leaf, gradient in zip(leaves, gradients) if gradient is not None)
        if self._sum_loops:
            trained = [p for p in (*leaves, *(p for o in self.optimizers for p in parameters(o))) if p.grad is not None]
            self._unclipped = {id(p): sketch(p.grad) for p in trained}
            self._gradient_addresses = {address(p.grad) for p in trained if p.grad is not None}
        if not is_owned:
            step = self._new_step(BACKWARD, BACKWARD, "backward")
            for leaf, gradient in zip(leaves, gradients):
                self._add(BACKWARD, step, self._leaf_key(leaf), leaf, gradient)

    def record(self, optimizer: torch.optim.Optimizer) -> None:
        key = self.key(optimizer)
        settings = [{k: _plain(v) for k, v in group.items() if k != "params"} for group in optimizer.param_groups]
        step = self._new_step(key, "optimizer", "", optimizer, f"{type(optimizer).__name__}{settings}")
        for number, parameter in enumerate(parameters(optimizer)):
            self._add(key, step, str(number), parameter, parameter.grad)
        if not self.streams[key].name:
            name = self._labels.get(id(optimizer), f"{type(optimizer).__name__} number {int(key) + 1}")
            self.streams[key] = replace(self.streams[key], name=name)

    def record_by_hand(self, weight: torch.Tensor) -> bool:
        """All the weights that are written between two backwards make one update. True for the first of them."""
        is_new = self._by_hand is None
        if self._by_hand is None:
            self._by_hand = self._new_step(BY_HAND, BY_HAND, "the hand-written update")
        key = self._leaf_key(weight)
        if key not in self._by_hand.gradients:
            self._add(BY_HAND, self._by_hand, key, weight, weight.grad)
        return is_new

    def waiting(self) -> dict[str, str]:
        """Parameters that have received a gradient, and that nothing has updated yet although an optimizer could."""
        stepping = {id(p) for o in self.optimizers if self.key(o) in self.streams for p in parameters(o)}
        idle = self._with_gradient - stepping - self.overwritten
        return {
            f"{self.key(optimizer)}.{number}": f"{type(optimizer).__name__} number {int(self.key(optimizer)) + 1}"
            for optimizer in self.optimizers
            for number, parameter in enumerate(parameters(optimizer))
            if id(parameter) in idle
        }

    def name_of(self, weight: torch.Tensor) -> tuple[str, str]:
        """A key that is the same in every run, and a name for people."""
        for number, optimizer in enumerate(self.optimizers if id(weight) in self.owned else ()):
            for position, parameter in enumerate(parameters(optimizer)):
                if parameter is weight:
                    stream = self.streams.get(str(number))
                    known = stream.parameters.get(str(position)) if stream else None
                    return f"{number}.{position}", known or f"parameter {position} of optimizer number {number + 1}"
        return self._leaf_key(weight), f"a weight of shape {list(weight.shape)}"

    @property
    def fewest(self) -> int:
        """The steps that every optimizer has taken."""
        return min((self._counts[self.key(optimizer)] for optimizer in self.optimizers), default=0)

    @property
    def is_enough(self) -> bool:
        stepped = [count for key, count in self._counts.items() if key not in (BY_HAND, BACKWARD)]
        if not stepped:
            return self._counts[BACKWARD] > self._steps * (UNEVEN if self.optimizers else 1)
        return min(stepped) >= self._steps or max(stepped) >= UNEVEN * self._steps or len(stepped) > 10 * self._steps

    def _new_step(
        self,
        key: str,
        kind: Literal["optimizer", "by hand", "backward"],
        name: str,
        optimizer: object = None,
        settings: str = "",
    ) -> Step:
        stream = self.streams.setdefault(key, Stream(kind, name, {}, {}, []))
        is_stale = kind != BACKWARD and id(optimizer) in self.stale_for
        self.stale_for -= {id(optimizer)} if is_stale else set()
        continues_loop = self.continues_loop and bool(stream.steps)
        step = Step({}, settings, {}, tuple(sorted(self._clipping)), continues_loop, is_stale)
        stream.steps.append(step)
        self._counts[key] += not (self._sum_loops and continues_loop)
        self.__dict__.pop("_labels", None)  # other frames are in sight now
        return step

    def _add(self, stream_key: str, step: Step, key: str, leaf: torch.Tensor, gradient: Any) -> None:
        stream = self.streams[stream_key]
        if key not in stream.parameters:
            number = len(stream.parameters)
            stream.parameters[key] = self._labels.get(id(leaf), f"parameter {number} {list(leaf.shape)}")
            stream.layout[key] = describe(leaf)
        step.gradients[key] = sketch(gradient)
        if self._sum_loops and gradient is not None:
            step.unclipped[key] = self._unclipped.get(id(leaf), sketch(None))

    @functools.cached_property
    def _labels(self) -> dict[int, str]:
        return names.labels(self._stacks.frames(), self.modules)

    def _leaf_key(self, leaf: torch.Tensor) -> str:
        """By first value, since an edit may change the order in which a backward meets the leaves."""
        if id(leaf) not in self._leaf_keys:
            value = fingerprint(leaf)
            self._alike[value] += 1
            self._leaf_keys[id(leaf)] = (leaf, f"{value}#{self._alike[value]}")
        return self._leaf_keys[id(leaf)][1]


def _plain(value: object) -> object:
    if isinstance(value, (tuple, list)):
        return [_plain(item) for item in value]
    if isinstance(value, float) or (isinstance(value, torch.Tensor) and value.numel() == 1):
        return f"{float(value):.6g}"
    return value if isinstance(value, (int, str, type(None))) else type(value).__name__


def call_text(name: str, args: Iterable[object]) -> str:
    return f"{name}({', '.join(str(arg) for arg in args if isinstance(arg, (int, float)))})"
