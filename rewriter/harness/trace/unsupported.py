"""Notices the features under which a snapshot does not give the gradient of the forward that ran."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ...protocol.hazard import Stack
from .graph import Graph, Timeline
from .stacks import Stacks


class UnsupportedFeatures:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self.found: dict[str, Stack] = {}

    def note(self, what: str) -> None:
        self.found.setdefault(what, self._stacks.capture())

    def install(self) -> None:
        graph: Any = torch.autograd.graph
        hooks = graph.saved_tensors_hooks
        hooks.__enter__ = self._noting("checkpointing or another saved-tensor hook", hooks.__enter__)
        graph.disable_saved_tensors_hooks = self._noting("torch.func", graph.disable_saved_tensors_hooks)
        torch.compile = self._eager

    def _noting(self, what: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def noting(*args: Any, **kwargs: Any) -> Any:
            self.note(what)
            return function(*args, **kwargs)

        return noting

    def _eager(self, model: Any = None, **options: Any) -> Any:
        """Compiling would take minutes, for a run on which there can be no verdict."""
        if model is None:
            return self._eager
        if isinstance(model, torch.nn.Module):
            self.note("torch.compile")
            return model
        return self._noting("torch.compile", model)

    def inspect(self, graph: Graph, timeline: Timeline) -> None:
        for node in graph.inputs:
            if not isinstance(node, torch.autograd.function.BackwardCFunction):
                continue
            if hasattr(node, "run_function"):
                self.found.setdefault("checkpointing", timeline.stack_of(node))
            elif any(isinstance(value, torch.Tensor) for value in vars(node).values()):
                self.found.setdefault("a custom Function that keeps tensors on ctx", timeline.stack_of(node))
