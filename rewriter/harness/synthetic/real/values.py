"""Makes the values of a plan. The same plan gives the same values in every run, whatever else draws random numbers."""

from __future__ import annotations

import inspect
import math
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ....protocol.real import Choices, ValueRecipe
from ....tables import naming
from ...shims.stubs import Stub
from ..frames import project_file, stack
from .loader import RealLoader
from .slots import MISSING, Slot

LARGEST_INPUT = 3_000_000


class TooLarge(BaseException):
    """No `except Exception` of the user's may swallow it."""


def seeded(*key: object) -> torch.Generator:
    return torch.Generator().manual_seed(zlib.crc32(repr(key).encode()))


def needs_gradient(path: str, value: ValueRecipe, computed: list[str]) -> bool:
    phase, parameter, *_ = [*re.split(r"[.\[]", path), ""]
    is_float = value.kind == "tensor" and value.text in ("normal", "unit")
    return is_float and phase == "call" and parameter in computed


class Values:
    def __init__(
        self,
        loader: RealLoader,
        choices: Choices,
        computed: list[str],
        guess: Callable[[Slot], ValueRecipe] | None = None,
    ) -> None:
        self.loader = loader
        self.choices = dict(choices)
        self.slots: dict[str, Slot] = {}
        """Those that the code asked for, in order."""
        self.kept: dict[str, Any] = {}
        """The networks among the values, which outlive a call."""
        self.made: dict[str, Any] = {}
        self.on_tensor: Callable[[str, torch.Tensor], None] = lambda path, tensor: None
        self.frozen: list[str] = []
        self.layers: set[str] = set()
        """The paths of the stand-in layers that were given weights."""
        self._computed = computed
        self._guess = guess
        self._round: object = None
        self.shifts = {
            path: torch.zeros(value.shape, requires_grad=True)
            for path, value in self.choices.items()
            if needs_gradient(path, value, computed)
        }

    def next_call(self, key: object) -> None:
        self._round = key
        self.made = {path: value for path, value in self.made.items() if not path.startswith("call.")}

    def choose(self, slot: Slot) -> ValueRecipe:
        self.slots.setdefault(slot.path, slot)
        if slot.path not in self.choices:
            if self._guess is None:
                raise AttributeError(f"no value was planned for {slot.path}")
            self.choices[slot.path] = self._guess(slot)
        return self.choices[slot.path]

    def get(self, slot: Slot) -> Any:
        if slot.path in self.kept:
            return self.kept[slot.path]
        if slot.path not in self.made:
            made = self.made[slot.path] = self._make(slot, self.choose(slot))
            if isinstance(made, torch.nn.Module):
                self.kept[slot.path] = made
        return self.made[slot.path]

    def _make(self, slot: Slot, value: ValueRecipe) -> Any:
        if value.kind == "default":
            return slot.default
        if value.kind == "code":
            return eval(value.text, vars(self.loader.module(value.file)) if value.file else {"torch": torch})
        if value.kind == "tensor":
            return self._tensor(slot.path, value)
        if value.kind == "same":
            return self.made[value.text]
        if value.kind == "list":
            return [self.get(Slot(f"{slot.path}[{i}]", slot.name, "", slot.file)) for i in range(value.shape[0])]
        if value.kind == "new":
            maker = self.loader.find(value.file, value.text)
            positional, named = self.arguments(maker, slot.path)
            return maker(*positional, **named)
        return (Layer if value.kind == "layer" else MadeUpOptions)(self, slot)

    def _tensor(self, path: str, value: ValueRecipe) -> torch.Tensor:
        if math.prod(value.shape) > LARGEST_INPUT:
            raise TooLarge
        result = _filled(value.text, value.shape, seeded(path, self._round))
        if needs_gradient(path, value, self._computed):
            # Like a layer's output, the sum is no leaf; and it saves nothing that a write could spoil.
            result = result + self.shifts.setdefault(path, torch.zeros(value.shape, requires_grad=True))
        self.on_tensor(path, result)
        return result

    def arguments(self, callee: Any, path: str) -> tuple[list[Any], dict[str, Any]]:
        positional, named = [], {}
        for parameter, file in _parameters(callee):
            annotation = "" if parameter.annotation is MISSING else str(parameter.annotation)
            name = getattr(callee, "__name__", "")
            slot = Slot(f"{path}.{parameter.name}", parameter.name, name, file, parameter.default, annotation)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(self.get(slot))
            elif self.choose(slot).kind != "default":
                named[parameter.name] = self.get(slot)
        return positional, named

    def answer(self, name: str, arguments: tuple[Any, ...]) -> Any:
        """What a call into a missing package gives: a stand-in layer or, given tensors, such a layer's output."""
        path = f"stub.{name}"
        trainable = bool(naming.MISSING_NETWORK.search(name))
        if any(True for _ in tensors_in(arguments)):
            return Layer(self, Slot(path, name), trainable=False)(*arguments)
        last = name.rpartition(".")[2]
        return Layer(self, Slot(path, last), trainable=trainable) if trainable or last[:1].isupper() else None


def _parameters(callee: Any) -> Iterator[tuple[inspect.Parameter, str]]:
    """With those that a constructor's `**kwargs` hands to the base class and that have no default there."""
    functions = [callee]
    if inspect.isclass(callee):
        functions = [vars(base)["__init__"] for base in callee.__mro__ if "__init__" in vars(base)]
    seen = set()
    for depth, function in enumerate(functions):
        body = getattr(inspect.unwrap(function), "__code__", None)
        file = project_file(body.co_filename) if body else ""
        if depth and not file:
            return
        parameters = list(inspect.signature(function).parameters.values())[inspect.isclass(callee) :]
        for parameter in parameters:
            variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if not variadic and parameter.name not in seen and not (depth and parameter.default is not MISSING):
                yield parameter, file
            seen.add(parameter.name)
        if [parameter.kind for parameter in parameters[-2:]] != [
            inspect.Parameter.VAR_POSITIONAL,
            inspect.Parameter.VAR_KEYWORD,
        ]:
            return


def _filled(fill: str, shape: tuple[int, ...], generator: torch.Generator) -> torch.Tensor:
    if fill == "normal":
        return torch.randn(shape, generator=generator)
    if fill == "unit":
        return torch.rand(shape, generator=generator) * 0.8 + 0.1
    if fill in ("index", "binary"):
        return torch.randint(4 if fill == "index" else 2, shape, generator=generator)
    if fill == "lengths":
        return torch.full(shape, 8)
    # A mask with both values in every row, so that nothing is masked out entirely.
    mask = torch.rand(shape, generator=generator) < 0.5
    if shape and shape[-1] > 1:
        mask[..., 0], mask[..., 1] = True, False
    return mask if fill == "bool" else mask.float()


def tensors_in(value: object, depth: int = 4) -> Iterator[torch.Tensor]:
    """Through containers, dataclasses and distributions."""
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and not isinstance(value, (torch.nn.Module, MadeUpOptions, Stub, type)) and not inspect.ismodule(value):
        parts = value.values() if isinstance(value, dict) else getattr(value, "__dict__", {}).values()
        for part in value if isinstance(value, (list, tuple)) else parts:
            yield from tensors_in(part, depth - 1)


class MadeUpOptions:
    """A configuration object, dictionary or batch, whose fields are made when they are first read."""

    def __init__(self, values: Values, slot: Slot) -> None:
        vars(self).update(_values=values, _slot=slot)

    def __getattr__(self, name: str) -> Any:
        # The second ends a search through wrappers, as for `layer.base_layer.base_layer`.
        if name.startswith("_") or name == self._slot.name or self._slot.path.count(".") > 10:
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: object) -> Any:
        return self.get(name, MISSING)

    def get(self, name: object, default: Any = None) -> Any:
        if not isinstance(name, str):
            raise TypeError("'MadeUpOptions' object is not a sequence")
        if name in vars(self):
            return vars(self)[name]
        file, _ = next(stack(sys._getframe()), (self._slot.file, 0))
        return self._values.get(Slot(f"{self._slot.path}.{name}", name, "", file, default))

    def __setitem__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def __contains__(self, name: object) -> bool:
        return name in vars(self)

    def __deepcopy__(self, memo: object) -> MadeUpOptions:
        return self

    def keys(self) -> list[str]:
        return []


class Layer(torch.nn.Module):
    """A smooth function of its inputs. It saves neither them nor its output, so it cannot be the cause of a fault."""

    def __init__(self, values: Values, slot: Slot, *, trainable: bool = True) -> None:
        super().__init__()
        trainable = trainable and slot.path not in values.frozen
        values.layers.update([slot.path] * trainable)
        self.gain = torch.nn.Parameter(torch.rand(13, generator=seeded(slot.path)) + 0.5, requires_grad=trainable)
        self._options = MadeUpOptions(values, slot)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or "_options" not in vars(self):
                raise
            part = self._options.__getattr__(name)
        if isinstance(part, Layer):
            part.gain = self.gain  # Freezing a backbone freezes its parts.
        return part

    def __setattr__(self, name: str, value: Any) -> None:
        # `hasattr` must not make up the attribute that is being set.
        options = vars(self).pop("_options", None)
        super().__setattr__(name, value)
        if options is not None:
            vars(self)["_options"] = options

    def __iter__(self) -> Iterator[Layer]:
        return iter([self])

    def __getitem__(self, key: object) -> Any:
        return self._options[key] if isinstance(key, str) else self

    def load_state_dict(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inputs = list(tensors_in((args, kwargs)))
        if not inputs:
            return self
        slot = self._options._slot
        value = self._options._values.choose(Slot(f"{slot.path}()", slot.name))
        shape = _reshaped(inputs[0], value.text, value.shape[0])
        positions = torch.arange(math.prod(shape))
        mixed = sum(part.flatten()[positions % part.numel()].float() for part in inputs if part.numel())
        result = torch.tanh(mixed * self.gain[positions % len(self.gain)]).reshape(shape)
        outputs = tuple(result + 0.1 * (i + 1) for i in range(math.prod(value.shape[1:])))
        return outputs if value.shape[1:] else outputs[0]


def _reshaped(source: torch.Tensor, form: str, width: int) -> tuple[int, ...]:
    shape = tuple(source.shape)
    if not source.is_floating_point():
        return (*shape, width)
    forms = {"last": (*shape[:-1], width), "channels": (*shape[:1], width, *shape[2:]), "pooled": (*shape[:1], width)}
    return forms.get(form, shape)
