"""Watches backwards and optimizer steps from outside, and hands them to the tracer if there is one."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ...protocol.report import Failure, RunReport
from ...protocol.request import TraceOptions
from ...tables.errors import is_autograd_fault
from ..reference.weights import Weights
from .graph import Graph
from .lines import Lines
from .stacks import Stacks
from .tensors import dtype_name, pass_on, return_free_memory, tensors_in, unseen
from .tracer import Tracer
from .unsupported import UnsupportedFeatures
from .updates import Updates, parameters

LARGE_MODEL = 1 << 22  # parameters


class Recording:
    def __init__(self, options: TraceOptions, stacks: Stacks, stop: Callable[[], NoReturn]) -> None:
        self._is_wanted = options.steps is not None
        self._stacks = stacks
        self._stop = stop
        self._weights = Weights(pin=options.pin, shared_file=options.weights)
        self._updates = Updates(stacks, self._weights.owned, steps=options.steps or 0, sum_loops=options.sum_loops)
        self._lines = Lines(stacks, set(options.lines))
        self._unsupported = UnsupportedFeatures(stacks)
        self._tracer = None
        if options.trace:
            self._tracer = Tracer(options, stacks, self._updates, self._weights, self._lines, self._unsupported)
        self._losses: list[float] = []
        self._loss_dtypes: set[str] = set()
        self._caught: Failure | None = None
        self._in_backward = False
        self._stepping = 0
        self._has_closure = False
        self._pinned: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.has_trained = False

    def start(self) -> None:
        self._lines.install()
        if not self._is_wanted:
            return
        self._unsupported.install()
        self._updates.watch_clipping()
        self._watch_optimizers()
        torch.autograd.backward = self._watched(torch.autograd.backward, "tensors")
        torch.autograd.grad = self._watched(torch.autograd.grad, "outputs")
        if self._tracer is not None:
            self._tracer.install()
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=self._tracer.leave)

    def finish(self, *, stopped: bool) -> RunReport:
        traced = self._tracer.report() if self._tracer else RunReport()
        return replace(
            traced,
            processes=(replace(traced.processes[0], stopped=stopped, losses=tuple(self._losses)),),
            streams=self._updates.streams,
            loss_dtypes=frozenset(self._loss_dtypes),
            caught=self._caught,
            reached=frozenset(self._lines.reached),
            waiting=self._updates.waiting(),
            unsupported=tuple(self._unsupported.found.items()),
        )

    def _watched(self, function: Callable[..., Any], roots: str) -> Callable[..., Any]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._in_backward:  # checkpointing runs one backward inside another
                return function(*args, **kwargs)
            arguments = dict(signature.bind(*args, **kwargs).arguments)
            for name in (roots, "inputs"):
                if inspect.isgenerator(arguments.get(name)):
                    arguments[name] = list(arguments[name])
            self._in_backward = True
            try:
                with unseen():
                    return self._backward(function, arguments, list(tensors_in([arguments[roots]])))
            except RuntimeError as error:
                if self._caught is None and is_autograd_fault(error):
                    self._caught = Failure("autograd", f"RuntimeError: {error}", self._stacks.capture(), "RuntimeError")
                raise
            finally:
                self._in_backward = False

        return watched

    def _backward(self, function: Callable[..., Any], arguments: dict[str, Any], losses: list[torch.Tensor]) -> Any:
        self.has_trained = True
        if self._updates.is_enough and not self._stepping:
            self._stop()
        graph = Graph(losses)
        inputs = list(tensors_in([arguments["inputs"]])) if arguments.get("inputs") is not None else None
        builds_graph = bool(arguments.get("create_graph"))
        tracing: Any = contextlib.nullcontext()
        if self._tracer is not None:
            retains = builds_graph if arguments.get("retain_graph") is None else arguments["retain_graph"]
            tracing = self._tracer.backward(graph, losses, inputs, frees=not retains)
            arguments["retain_graph"] = True
        with tracing:
            result = function(**arguments)
        if result is None:
            self._losses.append(sum(float(loss.detach().sum().real) for loss in losses))
            self._loss_dtypes.update(map(dtype_name, losses))
            leaves = graph.leaves()
            is_owned = any(id(leaf) in self._weights.owned for leaf in leaves)
            self._updates.end_backward(leaves, [leaf.grad for leaf in leaves], is_owned=is_owned)
        elif not builds_graph and not self._weights.owned and isinstance(result, tuple):
            self._updates.end_backward(inputs or [], result, is_owned=False)
        return result

    def _watch_optimizers(self) -> None:
        add_group = torch.optim.Optimizer.add_param_group

        @functools.wraps(add_group)
        def adding(optimizer: torch.optim.Optimizer, param_group: dict[str, Any]) -> None:
            pass_on(add_group, optimizer, param_group)
            self._updates.key(optimizer)
            with unseen():
                for parameter in parameters(optimizer):
                    self._weights.own(parameter)

        torch.optim.Optimizer.add_param_group = adding  # type: ignore[method-assign, assignment]
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)

    def _before_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
        self._stepping += 1
        if self._stepping > 1:  # an optimizer that wraps or extends another
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        self._has_closure = callable(closure)
        if not self._has_closure:
            self._receive(optimizer)
            return None
        evaluations = 0

        def evaluating() -> Any:
            nonlocal evaluations
            if evaluations and self._tracer is not None:
                with unseen():
                    self._tracer.stepped(optimizer)
            evaluations += 1
            self._pause(False)
            loss = pass_on(closure)
            self._receive(optimizer)
            return loss

        return (args, {**kwargs, "closure": evaluating}) if "closure" in kwargs else ((args[0], evaluating), kwargs)

    def _receive(self, optimizer: torch.optim.Optimizer) -> None:
        """The gradients are ready, and the optimizer is about to use them."""
        self._pause(True)
        with unseen():
            self._updates.record(optimizer)
            if self._weights.is_pinning and not self._pinned:
                self._pinned = [(p, p.detach().clone()) for p in parameters(optimizer) if p.grad is not None]

    def _after_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        self._stepping -= 1
        if self._stepping:
            return
        with unseen():
            for parameter, value in self._pinned:
                parameter.data.copy_(value)
            self._pinned = []
            if self._tracer is not None:
                self._tracer.stepped(optimizer)
            if sum(parameter.numel() for parameter in parameters(optimizer)) > LARGE_MODEL:
                return_free_memory()
        self._pause(False)

    def _pause(self, is_paused: bool) -> None:
        if self._tracer is not None:
            self._tracer.operations.is_paused = is_paused
