"""Watches backwards and optimizer steps from outside, and hands them to the tracer if there is one."""

from __future__ import annotations

import contextlib
import functools
import gc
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
from ..reference.snapshot import copy_only
from ..reference.weights import Weights
from .graph import Graph
from .lines import Lines
from .printed import Printed
from .stacks import Stacks
from .tensors import dtype_name, is_transformed, pass_on, return_free_memory, tensors_in, unseen
from .tracer import Tracer
from .unsupported import UnsupportedFeatures
from .updates import Updates, parameters

LARGE_MODEL = 1 << 22  # parameters
COSTLY = 8000  # operations in an update: about a second of a trace


class Recording:
    def __init__(
        self, options: TraceOptions, stacks: Stacks, stop: Callable[[], NoReturn], on_backward: Callable[[], None]
    ) -> None:
        self._options = options
        self._on_backward = on_backward
        self._printed = Printed(stacks)
        self._was_brief = False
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
        self._gradients_taken = 0
        self._loss_dtypes: set[str] = set()
        self._caught: Failure | None = None
        self._stepping = 0
        self._has_closure = False
        self._pinned: list[tuple[torch.Tensor, torch.Tensor]] = []

    def start(self) -> None:
        self._lines.install()
        if self._options.steps is not None or self._options.count_only:
            torch.autograd.backward = self._watched(torch.autograd.backward, "tensors")
            torch.autograd.grad = self._watched(torch.autograd.grad, "outputs")
        if self._options.steps is not None:
            gc.set_threshold(30_000)  # at its usual pace, the collector would take a third of the time
            self._printed.install()
            self._updates.watch_clipping()
            self._watch_optimizers()
        if self._options.copy_saved:
            copy_only(self._options.copy_saved)
        if self._tracer is not None:
            self._tracer.install()

    def leave(self) -> None:
        """In a forked DataLoader worker, which trains nothing."""
        self._pause(True)

    def finish(self, *, stopped: bool) -> RunReport:
        traced = self._tracer.report() if self._tracer else RunReport()
        observations = replace(
            traced.processes[0],
            stopped=stopped,
            losses=tuple(self._losses),
            printed=self._printed.report(),
            gradients_taken=self._gradients_taken,
        )
        return replace(
            traced,
            processes=(observations,),
            was_brief=self._was_brief,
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
            # Checkpointing runs one backward inside another, and torch.func has backwards of its own.
            if torch._C._current_graph_task_id() != -1 or any(map(is_transformed, tensors_in(args[:1]))):
                return function(*args, **kwargs)
            arguments = dict(signature.bind(*args, **kwargs).arguments)
            for name in (roots, "inputs"):
                if inspect.isgenerator(arguments.get(name)):
                    arguments[name] = list(arguments[name])
            try:
                with unseen():
                    return self._backward(function, arguments, list(tensors_in([arguments[roots]])))
            except RuntimeError as error:
                if self._caught is None and is_autograd_fault(error):
                    caught = Failure("autograd", f"RuntimeError: {error}", self._stacks.capture(), "RuntimeError")
                    self._caught = replace(caught, in_test="PYTEST_CURRENT_TEST" in os.environ)
                raise

        return watched

    def _backward(self, function: Callable[..., Any], arguments: dict[str, Any], losses: list[torch.Tensor]) -> Any:
        self._on_backward()
        if self._options.count_only:
            self._losses.append(0.0)
            return function(**arguments)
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
        # A device's own thread would number the nodes of `create_graph=True`, and has none of the user's frames.
        with tracing, torch.autograd.set_multithreading_enabled(self._tracer is None):
            result = function(**arguments)
        if result is None:
            self._losses.append(sum(float(loss.detach().sum().real) for loss in losses))
            self._loss_dtypes.update(map(dtype_name, losses))
            leaves = self._tracer.twins.receivers(graph.leaves()) if self._tracer else graph.leaves()
            is_owned = any(id(leaf) in self._weights.owned for leaf in leaves)
            self._updates.end_backward(leaves, [leaf.grad for leaf in leaves], is_owned=is_owned)
        elif not builds_graph:
            self._gradients_taken += 1
            if not self._weights.owned and isinstance(result, tuple):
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
            for parameter in parameters(optimizer) if self._tracer else ():
                self._tracer.snapshots.protect(parameter)  # type: ignore[union-attr]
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
        if self._tracer is not None and self._may_end_early(self._tracer):
            self._tracer.operations.on_next_forward = self._stop_early

    def _may_end_early(self, tracer: Tracer) -> bool:
        brief = self._options.brief
        if brief is None or self._updates.fewest != brief:
            return False
        is_alone = not (torch.distributed.is_available() and torch.distributed.is_initialized())
        is_costly = tracer.operations.work >= COSTLY * brief
        return brief == self._options.steps or (is_costly and is_alone and tracer.has_only_overwritten)

    def _stop_early(self) -> NoReturn:
        self._was_brief = True
        self._stop()

    def _pause(self, is_paused: bool) -> None:
        if self._tracer is not None:
            self._tracer.operations.is_paused = is_paused
