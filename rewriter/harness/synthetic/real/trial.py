"""One attempt at a plan, and what can be learnt from how it ended."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ....protocol.real import RealPlan, Stop, ValueRecipe
from ....protocol.report import Line
from ....tables.errors import fault_in
from ...shims.stubs import Stub
from .. import frames
from ..budget import TRIAL, Budget, spend
from .exercise import Exercise, NoGradient
from .loader import RealLoader
from .observer import Observer, unwatched
from .slots import Slot
from .usage import names_in, usage
from .values import TooLarge, Values, tensors_in

_MEASURES = frozenset({"dim", "dtype", "ndim", "ndimension", "shape", "size"})


@dataclass(frozen=True)
class TrialFailure:
    message: str
    place: str = ""
    names: list[set[str]] = field(default_factory=list)
    """In the failing statement, then those that they come from, then in the calling statements."""
    inputs: frozenset[str] = frozenset()
    """The paths of the synthesized tensors that reach the failing statement."""
    about_tensors: bool = True
    """It came from an operation on tensors, or from a check of a shape."""
    numbers: list[int] = field(default_factory=list)
    """What the failing statement compares or computes with."""
    undefined: str = ""
    """The path of a global that the code expects from a part of its script that did not run."""
    stop: Stop | None = None
    hopeless: bool = False
    """No other size or kind of value would help."""
    is_too_large: bool = False
    ran: bool = False
    """The call ended, but with nothing to train."""


@dataclass(frozen=True)
class Trial:
    plan: RealPlan
    slots: dict[str, Slot]
    types: dict[str, str]
    failure: TrialFailure | None
    lines: set[Line]
    lines_with_grad: set[Line]
    lines_in_calls: set[Line]
    faults: set[Line]
    written: dict[Line, frozenset[str]]
    first_use: dict[str, int]
    progress: tuple[bool, int, int]
    """Whether the subject was built, then the lines and operations that ran in that phase."""
    cost: float
    cramped: bool
    size: int
    """Elements in the parameters."""
    written_arguments: set[tuple[str, str, str]]
    written_state: list[str]
    layers: set[str]
    """The paths of the stand-in layers with weights."""
    parts: set[str]
    """The names of the subject's layers and parameters."""


class Bench:
    """Runs trials. A subject that takes long to build is kept while only the call's arguments change."""

    def __init__(self, loader: RealLoader, watched: list[tuple[str, str]]) -> None:
        self.loader = loader
        self.watched = watched
        self._built: tuple[Values, dict[str, Slot], set[Line], list[tuple[Any, Any]]] | None = None

    def run(self, plan: RealPlan, guess: Callable[[Slot], ValueRecipe], budget: Budget) -> Trial:
        spend(TRIAL)
        values = Values(self.loader, plan.choices, plan.computed, functools.partial(unwatched, guess))
        observer = Observer(budget)
        values.on_tensor = observer.mark
        exercise = Exercise(plan, values)
        written: set[tuple[str, str, str]] = set()
        for place in self.watched:
            if place[0] in self.loader.files() and place[1].partition(".")[0] in vars(self.loader.module(place[0])):
                exercise.watchers[place] = functools.partial(_note_writes, place, written)
        failure, state = None, []
        try:
            with exercise.installed(), observer.watching():
                self._build(exercise, observer)
                exercise.arguments("networks among the arguments are part of what is built")
                observer.built = len(observer.lines)
                state = _train(exercise, observer)
        except (TooLarge, MemoryError):
            failure = TrialFailure("it takes too long to run", is_too_large=True)
        except NoGradient as error:
            failure = TrialFailure(str(error), hopeless=True, ran=True)
        except (Exception, SystemExit) as error:
            failure = _examine(error, observer)
        used = {path: value for path, value in values.choices.items() if path in values.slots or path == "size"}
        return Trial(
            plan=replace(plan, choices=used),
            slots=values.slots,
            types={path: type(value).__name__ for path, value in values.made.items()},
            failure=failure,
            lines=observer.lines,
            lines_with_grad=observer.lines_with_grad,
            lines_in_calls=observer.lines_in_calls,
            faults=observer.faults,
            written=observer.written,
            first_use=observer.first_use,
            progress=(observer.built is not None, len(observer.lines) - (observer.built or 0), observer.operations),
            cost=observer.cost / plan.updates,
            cramped=observer.cramped,
            size=sum(parameter.numel() for parameter in exercise.parameters()),
            written_arguments=written,
            written_state=state,
            layers=values.layers,
            parts={
                part for net in exercise.networks() for name, _ in net.named_parameters() for part in name.split(".")
            },
        )

    def _build(self, exercise: Exercise, observer: Observer) -> None:
        values = exercise.values
        if exercise.plan.frozen:  # It must neither spoil the kept subject nor be kept.
            exercise.build()
            return
        if self._built and all(values.choices.get(path) == self._built[0].choices[path] for path in self._built[1]):
            built, slots, lines, stores = self._built
            for store, contents in stores:
                store.clear()
                store.update(contents)
            exercise.subject = built.made["self"]
            values.slots.update(slots)
            observer.lines |= lines
            observer.lines_with_grad |= lines
            return
        exercise.build()
        lazy = any(values.choices[path].kind == "layer" or path.startswith("stub.") for path in values.slots)
        large = sum(parameter.numel() for parameter in exercise.parameters()) > 1_000_000
        if large and not lazy and not observer.faults and isinstance(exercise.subject, torch.nn.Module):
            parts = list(exercise.subject.modules())
            if not any(type(part).__name__ == "Layer" for part in parts):
                stores = [(store, dict(store)) for part in parts for store in (vars(part), part._buffers)]
                self._built = values, dict(values.slots), set(observer.lines), stores


def _train(exercise: Exercise, observer: Observer) -> list[str]:
    """Returns the names of the subject's tensors that the calls wrote into."""
    held = {path: store[name] for path, (store, name) in exercise.state().items()}
    versions = {path: value._version for path, value in held.items() if isinstance(value, torch.Tensor)}
    for update in range(exercise.plan.updates):
        with exercise.update():
            loss = exercise.loss(update)
            if not loss.isfinite():
                raise ArithmeticError("its result is not finite")
            try:
                with torch._C.DisableTorchFunction():
                    gradients = torch.autograd.grad(loss, exercise.parameters(), allow_unused=True)
            except RuntimeError as error:
                if not update or fault_in(str(error)) != "freed":
                    raise
                observer.faults |= observer.lines
                break
            with torch._C.DisableTorchFunction():
                if not observer.faults and not all(g is None or g.is_sparse or g.isfinite().all() for g in gradients):
                    raise ArithmeticError("its gradients are not finite")
    batch_norm = ("running_mean", "running_var", "num_batches_tracked")
    return [path for path in versions if held[path]._version != versions[path] and not path.endswith(batch_norm)]


def _note_writes(
    place: tuple[str, str], written: set[tuple[str, str, str]], arguments: dict[str, Any], call: Callable[[], Any]
) -> Any:
    passed = [(name, part, part._version) for name, value in arguments.items() for part in tensors_in(value, 2)]
    result = call()
    written.update((*place, name) for name, part, version in passed if part._version != version and name != "self")
    return result


def _examine(error: BaseException, observer: Observer) -> TrialFailure:
    message = frames.summary(error)
    passed = frames.callers(error)
    own = [(frame, file, line) for frame, line in passed if (file := frames.project_file(frame.f_code.co_filename))]
    if not own:
        text = str(error) if isinstance(error, ArithmeticError) else message
        return TrialFailure(text, inputs=frozenset(observer.first_use), hopeless=isinstance(error, ImportError))
    frame, file, line = own[-1]
    parts = frames.expressions(file, line)
    names: set[str] = set().union(*map(names_in, parts))
    outer = {name for _, other, at in own[:-1] for part in frames.expressions(other, at) for name in names_in(part)}
    origins = usage(file).origins(names)
    attributes = getattr(frame.f_locals.get("self"), "__dict__", {})
    nearby = [scope[name] for scope in (frame.f_locals, attributes) for name in sorted(names) if name in scope]
    numbers = [node.value for part in parts for node in ast.walk(part) if isinstance(node, ast.Constant)] + nearby
    undefined = re.findall(r"^NameError: name '(\w+)'", message)
    if "Stub" in message or "invalid combination of arguments" in message:  # older torch does not name the type
        stubs = (name for name in sorted(names) if isinstance(frame.f_globals.get(name), Stub))
        undefined += [name for name in stubs if name in frames.assigned(file)]
    place = f"{file}:{line}"
    return TrialFailure(
        message=message,
        place=place,
        names=[names, origins, usage(file).origins(origins | outer)],
        inputs=observer.origins([*observer.operands, *tensors_in(nearby, 2)]),
        about_tensors=bool(observer.operands or origins & _MEASURES) or "unpack" in message,
        numbers=[number for number in numbers if type(number) is int],
        undefined=f"global.{file}:{undefined[0]}:" if undefined else "",
        stop=None if observer.built is None else Stop(message, [frames.still_used(*at) for at in passed], place),
    )
