"""Installed packages that would wait for a window, and one that torch only wraps."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .imports import StubLoader
from .notes import Notes

WAITING = {
    "matplotlib": ("use",),
    "matplotlib.pyplot": ("show", "pause", "waitforbuttonpress"),
}


class Headless:
    """A finder that disarms a module's blocking functions as soon as it has loaded."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        os.environ["MPLBACKEND"] = "Agg"

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name == "torch.utils.tensorboard" and not self._installed("tensorboard"):
            self._notes.stub("tensorboard")
            return ModuleSpec(name, StubLoader(), is_package=True)
        spec = PathFinder.find_spec(name, path) if name in WAITING else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_disarm(module: ModuleType) -> None:
            execute(module)
            self._notes.add("plots were drawn without a window")
            for function in WAITING[name]:
                setattr(module, function, lambda *args, **kwargs: None)

        loader.exec_module = execute_and_disarm
        return spec

    @staticmethod
    def _installed(package: str) -> bool:
        spec = importlib.util.find_spec(package)
        return spec is not None and not isinstance(spec.loader, StubLoader)
