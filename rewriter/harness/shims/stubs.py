"""An object that accepts whatever is done to it, in the place of a missing package's contents."""

from __future__ import annotations

import abc
import dis
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, ClassVar

import torch


class Stub:
    """It has no arithmetic, so it cannot pass for a tensor or a number."""

    compute: ClassVar[Callable[[str, tuple[Any, ...]], Any] | None] = None
    """A driver may answer calls here, by name and arguments; None leaves the answer a stub."""

    def __init__(self, name: str) -> None:
        self._stub_name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = vars(self)[name] = Stub(f"{self._stub_name}.{name}")
        return value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and (inspect.isfunction(args[0]) or inspect.isclass(args[0])):
            return args[0]
        if self._stub_name.endswith(".subplots"):
            return _figure_and_axes(*args, **kwargs)
        answer = Stub.compute(self._stub_name, (*args, *kwargs.values())) if Stub.compute else None
        return Stub(f"{self._stub_name}()") if answer is None else answer

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type, ...]:
        return (_StubClass(self._stub_name, (_Inherited,), {}),)

    def __getitem__(self, key: object) -> Stub:
        return Stub(f"{self._stub_name}[]")

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __iter__(self) -> Iterator[Stub]:
        # `line, = plt.plot(...)`
        return iter([self] if self._stub_name.endswith(".plot()") else [])

    def __enter__(self) -> Stub:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __or__(self, other: object) -> Stub:
        return self

    __ror__ = __or__

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<stub {self._stub_name}>"


def _figure_and_axes(nrows: int = 1, ncols: int = 1, **options: object) -> tuple[Stub, Stub]:
    class Axes(Stub):
        def __iter__(self) -> Iterator[Stub]:
            if nrows > 1 and ncols > 1:
                return iter([_figure_and_axes(ncols)[1] for _ in range(nrows)])
            return iter([Stub("axes") for _ in range(nrows * ncols)])

    return Stub("figure"), Axes("axes")


class _StubClass(abc.ABCMeta):
    """A class that has a `forward` and a stubbed base is taken for a module."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> _StubClass:
        if namespace.keys() & {"forward", "training_step"} and not any(
            issubclass(base, torch.nn.Module) for base in bases
        ):
            bases = (*bases, torch.nn.Module)
        return super().__new__(cls, name, bases, namespace)


class _Inherited:
    """What a stubbed base class gives to its subclasses."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def save_hyperparameters(self, *args: Any, **kwargs: Any) -> None:
        """As Lightning's: the constructor's arguments become `hparams`."""
        arguments = {name: value for name, value in sys._getframe(1).f_locals.items() if value is not self}
        self.hparams = SimpleNamespace(**{**arguments, **arguments.get("kwargs", {})})

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)  # type: ignore[misc]
        except AttributeError:
            # `hasattr(self, "cache")` must stay false until the class itself sets it.
            if name not in _inherited_attributes(self.__class__):  # type: ignore[arg-type]
                raise
        return torch.device("cpu") if name == "device" else Stub(f"{type(self).__name__}.{name}")


@functools.cache
def _inherited_attributes(owner: type) -> frozenset[str]:
    """Those that the class's own methods use, and neither set nor spell out as a string."""
    used: set[str] = set()
    own: set[str] = set()
    for base in owner.__mro__:
        for method in map(inspect.unwrap, filter(inspect.isfunction, vars(base).values())):
            if base not in (torch.nn.Module, _Inherited) and inspect.isfunction(method):
                used.update(method.__code__.co_names)
                own.update(step.argval for step in dis.get_instructions(method) if step.opname == "STORE_ATTR")
                own.update(text for text in method.__code__.co_consts if isinstance(text, str))
    return frozenset(used - own)
