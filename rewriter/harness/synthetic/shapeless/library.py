"""What the names of torch mean to stand-ins, where they are more than an unknown function."""

from __future__ import annotations

import functools
import inspect
import re
from types import CodeType
from typing import Any

import torch

from ....tables import naming
from . import attributes, calls, modules, operations, standard
from .distributions import Distribution
from .training import LBFGS, Optimizer
from .value import Known, StandIn, is_constant, is_parameter, is_tensor, part, setting, tensor_of, wrap


class _TensorType(type):
    def __instancecheck__(cls, thing: object) -> bool:
        return is_parameter(thing) if cls.__name__ == "Parameter" else _is_tensor(thing)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls.__name__ == "Parameter":
            return modules.make_parameter(*args, **kwargs)
        if cls.__name__ == "Variable":
            return operations.apply("Variable", args, kwargs)
        return operations.as_tensor(args, kwargs)


class Function:
    """The base of the project's own autograd functions. Their backward needs real shapes, so they are unknowns."""

    forward: Any

    def __call__(self, *args: Any) -> Any:
        return self.apply(*args)

    @classmethod
    def apply(cls, *args: Any) -> Any:
        result = setting(cls.__name__, imported=True)(*args)  # type: ignore[operator]
        for at in _positions_saved(cls.forward.__code__) if is_tensor(result) else ():
            if at < len(args) and is_tensor(args[at]):
                result = wrap(torch.add(tensor_of(result), tensor_of(args[at]).sin(), alpha=0), result.facts.age)
        return result


@functools.cache
def _positions_saved(code: CodeType) -> list[int]:
    """Of the arguments that a `forward` saves as it got them."""
    text = inspect.getsource(code)
    saved = re.split(r",\s*", ", ".join(re.findall(r"save_for_backward\((.*)\)", text)))
    names = code.co_varnames[1 : code.co_argcount]
    return [at for at, name in enumerate(names) if name in saved and not re.search(rf"\b{name} = ", text)]


def _is_tensor(thing: object) -> bool:
    return isinstance(thing, StandIn) and not is_constant(thing)


def _rearranged(tensor: Any, pattern: str, **sizes: Any) -> Any:
    """A view, unless axes are merged, which may take a copy."""
    if is_tensor(tensor) and isinstance(pattern, str) and "(" not in pattern.partition("->")[2]:
        return part(tensor, pattern)
    return setting("einops.rearrange", imported=True)(tensor, pattern, **sizes)  # type: ignore[operator]


_NAMES: dict[str, Any] = {
    "torch.no_grad": torch.no_grad,
    "torch.inference_mode": lambda mode=True: torch.no_grad()(mode) if callable(mode) else torch.no_grad(),
    "torch.enable_grad": torch.enable_grad,
    "torch.set_grad_enabled": lambda mode: torch.set_grad_enabled(bool(mode)),
    "torch.is_grad_enabled": torch.is_grad_enabled,
    "torch.is_tensor": _is_tensor,
    "torch.autograd.Function": Function,
    "torch.cuda.is_available": lambda: False,
    "torch.cuda.device_count": lambda: 1,
    "torch.distributed.is_initialized": lambda: False,
    "torch.distributed.get_rank": lambda *group: 0,
    "torch.distributed.get_world_size": lambda *group: 1,
    "torch.multiprocessing.spawn": lambda fn, args=(), *others, **options: fn(0, *args),
    "tqdm.trange": lambda *bounds, **options: StandIn(Known("setting", "trange", items=standard.short_range(*bounds))),
    **standard.WORKERS,
    "einops.rearrange": _rearranged,
    "numpy.inf": float("inf"),
    "numpy.pi": torch.pi,
}


@functools.cache
def lookup(path: str) -> Any:
    """What stands for an imported name, or None if it is just unknown."""
    root, name = path.partition(".")[0], path.rpartition(".")[2]
    found = _NAMES.get(path) or _NAMES.get(f"{root}.{name}" if name.endswith(("_grad", "_enabled", "trange")) else "")
    if found is not None or root != "torch":
        return found
    if name.endswith("Tensor") or name in ("Parameter", "Variable"):
        return _TensorType(name, (), {})
    if not re.match(r"_?[A-Z]", name):
        return None
    if path.startswith(("torch.nn.", "torch.jit.ScriptModule")) and ".utils." not in path:
        return modules.layer_class(name)
    if path.startswith("torch.optim.") and "lr_scheduler" not in path and "swa_utils" not in path:
        return {"Optimizer": Optimizer, "LBFGS": LBFGS}.get(name) or type(name, (Optimizer,), {})
    if path.startswith("torch.distributions.") and "ransform" not in name:
        return Distribution if name == "Distribution" else type(name, (Distribution,), {})
    return None


class _UnknownBase:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __init_subclass__(cls, **options: Any) -> None:
        pass

    @classmethod
    def from_pretrained(cls, *args: Any, config: Any = None, **kwargs: Any) -> Any:
        """The project's own class, as a library builds it from a checkpoint."""
        build = calls.supplied_with_unknowns(cls)
        return build(config=config) if config is not None and "config" in inspect.signature(cls).parameters else build()

    from_config = _from_config = load_from_checkpoint = from_pretrained

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            return super().__getattr__(name)  # type: ignore[misc]
        except AttributeError:
            if attributes.is_set_by_a_method(self, name):
                return getattr(self, name)
            inherited = vars(self)[name] = setting(f"{type(self).__name__}.{name}")
            inherited.facts.member = name
            return inherited


class _UnknownModule(_UnknownBase, modules.Heir):
    def optimizers(self, *args: Any, **kwargs: Any) -> Any:
        """Lightning hands out what `configure_optimizers` returned."""
        if "__optimizers__" not in vars(self):
            vars(self)["__optimizers__"] = _optimizers_in(self.configure_optimizers())
        found = vars(self)["__optimizers__"]
        return found[0] if len(found) == 1 else found


def _optimizers_in(thing: object) -> list[Optimizer]:
    if isinstance(thing, (dict, list, tuple)):
        items = thing.values() if isinstance(thing, dict) else thing
        return [optimizer for item in items for optimizer in _optimizers_in(item)]
    return [thing] if isinstance(thing, Optimizer) else []


def unknown_base(path: str) -> type:
    name = path.rpartition(".")[2]
    return _UnknownModule if naming.MODULE_CLASS.search(name) else _UnknownBase
