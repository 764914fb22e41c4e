"""Attributes that the project's objects would have in a real run, and lack on stand-ins."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from torch import nn

from ....tables import naming
from . import modules, world
from .value import StandIn, setting

_STORES = ("_modules", "_parameters", "_buffers")


class _Fallback:
    """A class's `__getattr__`: after its own has failed, an attribute is an unknown."""

    def __init__(self, inherited: Any) -> None:
        self.inherited: Any = inherited.inherited if isinstance(inherited, _Fallback) else inherited
        self.only: list[str] | None = None
        self.prepare: Callable[[Any, str], None] | None = None

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else lambda name: self._find(instance, name)

    def _find(self, instance: Any, name: str) -> Any:
        for is_first_try in (True, False):
            if name in vars(instance):
                return vars(instance)[name]
            with contextlib.suppress(AttributeError, KeyError):
                return (self.inherited or object.__getattribute__)(instance, name)
            if name.startswith("__") or (self.only is not None and name not in self.only):
                raise AttributeError(f"'{type(instance).__name__}' object has no attribute '{name}'")
            if self.prepare is not None and is_first_try:
                self.prepare(instance, name)
        if name == "module" and isinstance(instance, nn.Module):  # as if it had been wrapped for several GPUs
            return instance
        return vars(instance).setdefault(name, setting(f"self.{name}"))


class AttributeDictionary(dict[Any, Any]):
    """As `munch` and `easydict` have. What it lacks would have come from a file."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if type(self.get(name)) is dict:
            self[name] = AttributeDictionary(self[name])
        return self.get(name, setting(name))

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def update(self, *sources: Any, **items: Any) -> None:
        super().update(*(source for source in sources if not isinstance(source, StandIn)), **items)


def _fallback_of(owner: Any) -> _Fallback:
    if not isinstance(vars(owner).get("__getattr__"), _Fallback):
        owner.__getattr__ = _Fallback(getattr(owner, "__getattr__", None))
    fallback: _Fallback = vars(owner)["__getattr__"]
    return fallback


def open_up(thing: Any, prepare: Callable[[Any, str], None] | None = None) -> None:
    """From now on any attribute that it lacks is an unknown, unless `prepare` can set it."""
    if type(thing) is not SimpleNamespace:
        fallback = _fallback_of(type(thing))
        fallback.only, fallback.prepare = None, prepare or fallback.prepare


def is_set_by_a_method(thing: Any, name: str) -> bool:
    """Runs the one that sets it, as the framework behind an unknown base class would have."""
    fallback = getattr(type(thing), "__getattr__", None)
    if isinstance(fallback, _Fallback) and fallback.prepare is not None:
        fallback.prepare(thing, name)
    return any(name in store for store in (vars(thing), *(vars(thing).get(key, ()) for key in _STORES)))


def is_open(thing: Any) -> bool:
    return isinstance(getattr(type(thing), "__getattr__", None), _Fallback)


def _implied_base(body: Any, name: str, *bases: Any) -> list[type]:
    """A class with a `forward` is a module, however the base that cannot be seen is named."""
    unknown = [base.facts.name.rpartition(".")[2] for base in bases if isinstance(base, StandIn)]
    is_module = any(isinstance(base, type) and issubclass(base, nn.Module) for base in bases)
    is_module |= any(map(naming.MODULE_CLASS.search, unknown[:1]))
    runs = not {"forward", "training_step"}.isdisjoint(body.__code__.co_names)
    return [modules.Heir] if unknown and runs and not is_module else []


def build_class(*args: Any, **kwargs: Any) -> Any:
    """Supplies the attributes that rehearsals found missing, so that the statements which read them can run."""
    built = builtins.__build_class__(*args, *_implied_base(*args), **kwargs)
    if "__annotations__" in vars(built):  # `dataclass` would look for what a quoted one means in `sys.modules`
        built.__annotations__ = dict.fromkeys(built.__annotations__, Any)
    world.current().classes.add(args[1])
    missing = world.current().plan.missing.get(args[1])
    if missing:
        _fallback_of(built).only = missing
    return built
