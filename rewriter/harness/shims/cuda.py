"""Hard-coded CUDA, mapped to the CPU.

A transfer between devices copies. An alias in its place would let a later write reach a tensor that it never reaches
on a GPU, so transfers copy here too. `torch.cuda.is_available()` stays false: code that asks takes its own CPU path.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

FACTORIES = (
    "arange as_tensor asarray empty empty_like empty_strided eye full full_like hann_window linspace logspace normal "
    "ones ones_like rand rand_like randint randint_like randn randn_like randperm scalar_tensor sparse_coo_tensor "
    "tensor tril_indices triu_indices zeros zeros_like"
)
TENSOR_FACTORIES = "new_empty new_full new_ones new_tensor new_zeros"
TENSOR_TYPES = "BFloat16 Bool Byte Char Double Float Half Int Long Short"
ANSWERS = {
    "current_device": 0,
    "get_device_capability": (0, 0),
    "get_device_name": "cpu",
    "max_memory_allocated": 0,
    "max_memory_reserved": 0,
    "reset_max_memory_allocated": None,
    "reset_peak_memory_stats": None,
    "set_device": None,
    "synchronize": None,
}


def map_to_cpu(note: Callable[[str], None]) -> None:
    mapping = _Mapping(note)
    mapping.patch_transfers()
    mapping.patch_factories()
    mapping.patch_tensor_types()
    mapping.patch_runtime()


def _is_cuda(device: object) -> bool:
    if isinstance(device, torch.device):
        return device.type == "cuda"
    if isinstance(device, str):
        return device.startswith("cuda")
    return type(device) is int


def _is_cpu(device: object) -> bool:
    return isinstance(device, (str, torch.device)) and str(device) == "cpu"


def _replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Put `wrapper(original, ...)` in the place of `owner.name`."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, replacement)
    # TorchScript knows its operators by identity.
    builtins: Any = torch.jit._builtins
    if operator := builtins._find_builtin(original):
        builtins._register_builtin(replacement, operator)


class _Mapping:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._used = False
        self._on_gpu: Any = WeakIdKeyDictionary()

    def use(self) -> None:
        if not self._used:
            self._used = True
            self._note("CUDA was mapped to the CPU")

    def placed(self, tensor: torch.Tensor) -> torch.Tensor:
        self.use()
        self._on_gpu[tensor] = True
        return tensor

    def uploaded(self, source: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
        return self.placed(result.clone() if result is source and source not in self._on_gpu else result)

    def downloaded(self, source: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
        return result.clone() if self._used and result is source else result

    def moved(self, module: torch.nn.Module) -> torch.nn.Module:
        self.use()
        for tensor in (*module.parameters(), *module.buffers()):
            self.placed(tensor)
        return module

    def patch_transfers(self) -> None:
        def to(original: Any, subject: Any, *args: Any, **kwargs: Any) -> Any:
            device = kwargs.get("device", args[0] if args else None)
            is_tensor = isinstance(subject, torch.Tensor)
            if not _is_cuda(device):
                result = original(subject, *args, **kwargs)
                return self.downloaded(subject, result) if is_tensor and _is_cpu(device) else result
            if "device" in kwargs:
                result = original(subject, *args, **{**kwargs, "device": "cpu"})
            else:
                result = original(subject, "cpu", *args[1:], **kwargs)
            return self.uploaded(subject, result) if is_tensor else self.moved(result)

        _replace(torch.Tensor, "to", to)
        _replace(torch.nn.Module, "to", to)
        _replace(torch.Tensor, "cuda", lambda _, tensor, *args, **kwargs: self.uploaded(tensor, tensor))
        _replace(torch.Tensor, "cpu", lambda cpu, tensor, **kwargs: self.downloaded(tensor, cpu(tensor, **kwargs)))
        _replace(torch.Tensor, "pin_memory", lambda _, tensor, *args, **kwargs: tensor.clone())
        _replace(torch.nn.Module, "cuda", lambda _, module, *args, **kwargs: self.moved(module))

    def patch_factories(self) -> None:
        def create(original: Any, *args: Any, **kwargs: Any) -> Any:
            if not _is_cuda(kwargs.get("device")):
                return original(*args, **kwargs)
            result = original(*args, **{**kwargs, "device": "cpu"})
            shares_memory = original.__name__ in ("as_tensor", "asarray")
            return self.uploaded(result, result) if shares_memory else self.placed(result)

        for name in FACTORIES.split():
            _replace(torch, name, create)
        for name in TENSOR_FACTORIES.split():
            _replace(torch.Tensor, name, create)

    def patch_tensor_types(self) -> None:
        mapping = self

        class CudaType(type):
            on_cpu: Any

            def __call__(cls, *args: Any, device: object = None) -> torch.Tensor:
                result = cls.on_cpu(*args)
                return mapping.uploaded(result, result)

            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, cls.on_cpu) and instance in mapping._on_gpu

        def on_cpu(kind: object) -> Any:
            if isinstance(kind, str) and ".cuda." in kind:
                return kind.replace(".cuda.", ".")
            return kind.on_cpu if isinstance(kind, CudaType) else None

        def convert(original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if args and (kind := on_cpu(args[0])):
                return self.uploaded(tensor, original(tensor, kind))
            return original(tensor, *args, **kwargs)

        def set_default(original: Any, kind: object) -> None:
            if on_cpu(kind):
                self.use()
            original(on_cpu(kind) or kind)

        for name in (f"{element}Tensor" for element in TENSOR_TYPES.split()):
            setattr(torch.cuda, name, CudaType(name, (), {"on_cpu": getattr(torch, name)}))
        _replace(torch.Tensor, "type", convert)
        _replace(torch, "set_default_tensor_type", set_default)

    def patch_runtime(self) -> None:
        def answer(original: Any, *args: Any, **kwargs: Any) -> Any:
            self.use()
            return ANSWERS[original.__name__]

        def load(original: Any, file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
            def place(storage: Any, location: str) -> Any:
                if _is_cuda(location) or _is_cuda(map_location):
                    self.use()
                return storage

            keep = _is_cpu(map_location) or str(map_location) == "meta"
            return original(file, map_location if keep else place, *args, **kwargs)

        def set_default(original: Any, device: object) -> None:
            if _is_cuda(device):
                self.use()
            else:
                original(device)

        class Selected(contextlib.nullcontext):  # type: ignore[type-arg]
            """`with torch.cuda.device(0):` has nothing to select."""

        for name in ANSWERS:
            _replace(torch.cuda, name, answer)
        _replace(torch, "load", load)
        _replace(torch, "set_default_device", set_default)
        vars(torch.cuda)["device"] = Selected
