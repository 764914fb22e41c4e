"""Makes every run draw the same random numbers, and round in the same way."""

from __future__ import annotations

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

SEED = 0


def seed_everything() -> None:
    torch.manual_seed(SEED)
    random.seed(SEED)
    numpy: Any = sys.modules.get("numpy")
    if numpy is not None:
        numpy.random.seed(SEED)
        # `default_rng()`, and the simulators built on it, ask the system for entropy here.
        with contextlib.suppress(AttributeError):
            numpy.random.bit_generator.randbits = random.Random(SEED).getrandbits
    _undo_draws_of_imports(numpy)


def _undo_draws_of_imports(numpy: Any) -> None:
    """A package may draw numbers as it loads, and in some runs the server has loaded it beforehand."""
    generators: list[Any] = [
        (random.getstate, random.setstate),
        (torch.default_generator.get_state, torch.default_generator.set_state),
        *([(numpy.random.get_state, numpy.random.set_state)] if numpy else ()),
    ]
    machinery: Any = sys.modules["_frozen_importlib"]
    locked = machinery._ModuleLockManager

    # The lock spans the loading. Unlike a wrapper, it puts no frame between a module and the code that imports it.
    @contextlib.contextmanager
    def loading(name: str) -> Iterator[None]:
        states = [(restore, save()) for save, restore in generators]
        with locked(name):
            yield
        module = sys.modules.get(name)
        if isinstance(module, ModuleType) and "site-packages" in str(vars(module).get("__file__")):
            for restore, state in states:
                restore(state)

    machinery._ModuleLockManager = loading


def repeatable_kernels() -> None:
    """TF32 and autotuning would drown a difference in noise. The program cannot switch them back on."""
    os.environ.update(NVIDIA_TF32_OVERRIDE="0", CUBLAS_WORKSPACE_CONFIG=":4096:8")
    for name, value in {"benchmark": False, "deterministic": True}.items():
        setattr(torch.backends.cudnn, name, value)
        setattr(type(torch.backends.cudnn), name, property(lambda _, fixed=value: fixed, lambda *_: None))  # type: ignore[misc]
