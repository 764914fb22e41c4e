"""Backward passes and optimizers: the real ones, behind the stand-ins' wrappers."""

from __future__ import annotations

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from . import smooth, world
from .value import Known, StandIn, is_tensor, setting, tensor_of, values_in, wrap

LEARNING_RATE = 1e-4


def _listed(things: Any) -> list[StandIn]:
    return values_in(
        list(things) if isinstance(things, Iterable) and not isinstance(things, (StandIn, dict)) else things
    )


def backward(
    tensors: Any,
    gradient: Any = None,
    retain_graph: Any = None,
    create_graph: Any = False,
    inputs: Any = None,
    grad_tensors: Any = None,
    retain_variables: Any = None,
) -> None:
    run = world.current()
    losses = [tensor_of(loss) for loss in _listed(tensors)]
    for position, given in enumerate(values_in([gradient, grad_tensors])[: len(losses)]):
        losses[position] = losses[position] * tensor_of(given).detach()
    losses = [smooth.average(loss) if loss.dim() else loss for loss in losses]
    options: dict[str, Any] = {"create_graph": bool(create_graph)}
    if run.lenient or retain_graph is not None or retain_variables is not None:
        options["retain_graph"] = run.lenient or bool(retain_graph) or bool(retain_variables)
    if inputs is not None:
        options["inputs"] = [tensor_of(wanted) for wanted in _listed(inputs)]
    run.frees = not (retain_graph or retain_variables or create_graph)
    if len(losses) == 1:
        losses[0].backward(**options)  # type: ignore[no-untyped-call]
    else:
        torch.autograd.backward(losses, **options)
    run.on_backward()


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: Any = None,
    create_graph: Any = False,
    *others: Any,
    **options: Any,
) -> tuple[StandIn, ...]:
    run = world.current()
    losses = [tensor_of(output) for output in _listed(outputs)]
    wanted = [tensor_of(value) for value in _listed(inputs)]
    run.frees = not (create_graph if retain_graph is None else retain_graph)
    gradients = torch.autograd.grad(
        losses,
        wanted,
        [torch.ones_like(loss) for loss in losses],
        retain_graph=run.lenient or bool(create_graph if retain_graph is None else retain_graph),
        create_graph=bool(create_graph),
        allow_unused=True,
    )
    run.on_backward()
    found = (smooth.constant(0.0) if gradient is None else gradient for gradient in gradients)
    return tuple(StandIn(Known("tensor", is_gradient=True), gradient) for gradient in found)


def clip(parameters: Any, *limits: Any, **options: Any) -> StandIn:
    real = [tensor_of(value) for value in _listed(parameters) if is_tensor(value)]
    return wrap(torch.nn.utils.clip_grad_norm_(real, 1.0).double())


class _OwnRule(torch.optim.SGD):
    """Runs the `step` that the project wrote as a step of torch's, which is what the tracer watches."""

    def step(self, closure: Any = None, rule: Callable[[Any], Any] | None = None) -> Any:
        return rule(closure) if rule else super().step(closure)


def _as_a_real_step(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def stepping(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        real = vars(self).get("__wrapped_optimizer__")
        if real is None or vars(self).get("__is_stepping__"):
            return step(self, *args, **kwargs)
        call = inspect.signature(step).bind(self, *args, **kwargs)
        given = call.arguments.get("closure")

        def rule(closure: Any) -> Any:
            call.arguments.update({"closure": closure} if closure else {})
            return step(*call.args, **call.kwargs)

        world.current().on_step(real)
        vars(self)["__is_stepping__"] = True
        try:
            return real.step(given if _is_closure(given) else None, rule=rule)
        finally:
            vars(self)["__is_stepping__"] = False

    return stepping


def _is_closure(thing: object) -> bool:
    return callable(thing) and not isinstance(thing, StandIn)


class Optimizer:
    """Any of torch's optimizers, and the base of the project's own, whose `step` runs as written."""

    __real__: type[torch.optim.SGD] = torch.optim.SGD

    def __init_subclass__(cls) -> None:
        if "step" in vars(cls) and cls.__module__ != __name__:
            cls.step = _as_a_real_step(cls.step)  # type: ignore[method-assign]
            cls.__real__ = type(cls.__name__, (_OwnRule,), {})

    def __init__(self, params: Any = (), defaults: Any = None, *others: Any, **options: Any) -> None:
        self.defaults = defaults if isinstance(defaults, dict) else {"lr": LEARNING_RATE, **options}
        self.state: dict[StandIn, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        self.__wrapped_optimizer__: torch.optim.Optimizer | None = None
        given: list[Any] = [params] if isinstance(params, StandIn) else list(params)
        for group in given if given and isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, group: dict[str, Any]) -> None:
        owned = [value for value in _listed(group["params"]) if is_tensor(value) and tensor_of(value).is_leaf]
        self.param_groups.append({**self.defaults, **group, "params": owned})
        optimizer = self.__wrapped_optimizer__
        seen = {id(real) for real in parameters_of(optimizer)} if optimizer else set()
        new = list({id(real): real for real in map(tensor_of, owned) if id(real) not in seen}.values())
        if new and optimizer:
            optimizer.add_param_group({"params": new})
        elif new:
            self.__wrapped_optimizer__ = self.__real__(new, lr=LEARNING_RATE)
            world.current().optimizers.append(self.__wrapped_optimizer__)

    def zero_grad(self, set_to_none: Any = True) -> None:
        if self.__wrapped_optimizer__:
            self.__wrapped_optimizer__.zero_grad(bool(set_to_none))

    def step(self, closure: Callable[[], Any] | None = None, *others: Any, **options: Any) -> Any:
        loss = None
        if closure is not None and _is_closure(closure):
            with torch.enable_grad():
                loss = closure()
        if self.__wrapped_optimizer__:
            if not vars(self).get("__is_stepping__"):
                world.current().on_step(self.__wrapped_optimizer__)
            self.__wrapped_optimizer__.step()
        return loss

    def state_dict(self) -> StandIn:
        return setting("optimizer state")

    def load_state_dict(self, state: Any) -> None:
        pass


class LBFGS(Optimizer):
    """One step evaluates its closure several times."""

    def step(self, closure: Callable[[], Any] | None = None, *others: Any, **options: Any) -> Any:
        first, *_ = [Optimizer.step(self, closure) for _ in range(world.FEW)]
        return first


def parameters_of(optimizer: torch.optim.Optimizer) -> Iterator[torch.Tensor]:
    return (real for group in optimizer.param_groups for real in group["params"])
