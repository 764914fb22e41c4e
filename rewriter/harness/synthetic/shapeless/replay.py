"""Runs a plan. This is the program that the tracer and the verifier see."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import warnings
from types import CodeType
from typing import Any

import torch

from ....protocol.codec import decode
from ....protocol.shapeless import ShapelessPlan
from ....tables import naming
from . import attributes, modules, operations, operators, runtime, training, world
from .loader import ShapelessLoader, Sources
from .transform import RUNTIME
from .value import StandIn, draw, is_tensor, setting, tensor_of, values_in, wrap
from .world import DEFAULTS, MANY, World

CALLS = "calls of the entry"

operators.attach()


def main(payload: object) -> None:
    plan = decode(ShapelessPlan, payload)
    execute(World(plan), Sources(plan.functions))


def execute(run: World, sources: Sources) -> None:
    world.enter(run)
    loader = ShapelessLoader(sources, run.plan.file)
    # The user's code may have switched gradients off for good.
    with (
        contextlib.suppress(world.Finished, SystemExit, KeyboardInterrupt),
        torch.enable_grad(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        if run.plan.scope:
            module = loader.module(run.plan.file)
            for name, (file, owner) in run.plan.instances.items():
                run.instances[name] = _built(getattr(loader.module(file), owner))
            _call_repeatedly(run, _resolve(module, run.plan.scope))
        else:
            loader.run_as_script()
    if run.plan.only_writes:
        leaves = [wrap(leaf) for leaf in run.written_leaves.values()]
        with contextlib.suppress(world.Finished), torch.enable_grad():
            _update(training.Optimizer(leaves), leaves)


def _resolve(module: Any, scope: str) -> Any:
    """The function, or the method of an instance built from unknowns."""
    found: Any = module
    for name in scope.split("."):
        if inspect.isclass(found):
            found = _built(found)
            attributes.open_up(found, functools.partial(_run_the_setter, {name, "__init__"}))
            if name == "forward" and callable(found):
                return found
        found = getattr(found, name)
    return found


def _built(owner: type) -> Any:
    type.__setattr__(owner, "__abstractmethods__", frozenset())
    hands_on = owner.__init__.__code__ if inspect.isfunction(owner.__init__) else None  # type: ignore[misc]
    # A constructor that hands `**kwargs` on to its base's gives that one whatever it requires.
    is_open = hands_on is not None and hands_on.co_flags & inspect.CO_VARKEYWORDS and "super" in hands_on.co_names
    rest = runtime.spread_keywords(setting("kwargs")) if is_open else {}
    return _call_with_unknowns(owner, **_options(owner), **rest)


def _unknowns(callee: Any) -> dict[str, Any]:
    instances = world.current().instances
    return {name: instances.get(name, setting(name)) for name in runtime.required_parameters(callee)[0]}


def _call_with_unknowns(callee: Any, **options: StandIn) -> Any:
    return callee(**_unknowns(callee), **options)


def _options(owner: type) -> dict[str, StandIn]:
    """The constructor's flags and modes, unless they are to keep their defaults."""
    run = world.current()
    parameters = inspect.signature(owner.__init__).parameters.values()  # type: ignore[misc]
    names = [parameter.name for parameter in parameters if isinstance(parameter.default, (bool, str))]
    if names and run.plan.defaults:
        run.assume(DEFAULTS)
    return {} if run.plan.defaults else {name: setting(name) for name in names}


def _methods(instance: Any) -> dict[str, Any]:
    """Those that the project defines."""
    members = inspect.getmembers(type(instance), inspect.isfunction)
    return {name: method for name, method in members if RUNTIME in method.__globals__.get("__builtins__", ())}


def _run_the_setter(called: set[str], instance: Any, attribute: str) -> None:
    """A caller would have run the method that sets a missing attribute, such as `set_input` or `setup`."""
    for name, method in _methods(instance).items():
        if name not in called and attribute in method.__code__.co_names and attribute in _stored(method.__code__):
            called.add(name)
            world.current().assume(f"`{name}` has been called")
            _call_with_unknowns(getattr(instance, name))
            entry = _methods(instance).get(world.current().plan.scope.rpartition(".")[2])
            is_shared = entry and _stored(entry.__code__) & _stored(method.__code__)
            if is_shared and not naming.RESETTING_METHOD.fullmatch(name):
                world.current().resets.append(getattr(instance, name))  # it starts the state that the entry advances
            return


@functools.lru_cache(maxsize=1024)
def _stored(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}


def _call_repeatedly(run: World, entry: Any) -> None:
    unknowns = _unknowns(entry)
    data = [name for name in unknowns if name not in run.instances and not naming.NOT_AN_INPUT.fullmatch(name)]
    optional = runtime.optional_parameters(entry)
    run.counts["optional arguments"] = len(optional)
    extras = {name: setting(name) for name in optional if run.plan.passes_all}
    encoder = modules.Network("caller") if not run.plan.trains else None
    optimizer = None
    for name in filter(naming.WHOLE_NETWORK.fullmatch, data) if encoder else ():
        data = [other for other in data if other != name]
        modules.network_of(unknowns[name])
        run.listed.update([name] * (run.plan.scope.rpartition(".")[2] in naming.CALLED_BY_A_FRAMEWORK))
    # State that the class can reset may well be reset between calls, and would otherwise seem to be carried.
    instance = getattr(entry, "__self__", entry)
    run.resets += [getattr(instance, name) for name in _methods(instance) if naming.RESETTING_METHOD.fullmatch(name)]
    for turn in runtime.loop(CALLS, range(MANY), None):
        for reset in list(run.resets) if turn and entry not in run.resets else ():
            _call_with_unknowns(reset)
        if encoder is None:
            entry(**{name: _argument(name, unknown, turn) for name, unknown in unknowns.items()}, **extras)
            continue
        # A layer is meant to follow others. Nothing says that a plain function's arguments need a gradient.
        is_layer = run.plan.is_fed or isinstance(entry, modules.Module) or run.plan.scope.endswith(".__call__")
        inputs = dict(unknowns)
        for name in data:
            is_computed = is_layer or (isinstance(instance, modules.Module) and naming.PREDICTION.search(name))
            is_fed = is_computed and not run.plan.takes_data
            inputs[name] = encoder(draw(name)) if is_fed else operations.from_data(draw(name), detach=True)
            inputs[name].facts.may_be = "list" if name == data[0] else "anything"
        outputs = entry(**inputs, **extras)
        optimizer = optimizer or training.Optimizer(wrap(real) for real in run.parameters if real.requires_grad)
        # The inputs count too, since a caller may read what was written to them.
        results = [*values_in(outputs), *inputs.values(), *values_in([inputs[name].facts.members for name in data])]
        if outputs is None and isinstance(instance, modules.Module):  # It only initialises, which shows in these.
            results += map(wrap, instance.parameters())
        _update(optimizer, results)


def _argument(name: str, unknown: StandIn, turn: int) -> Any:
    return turn if naming.COUNTER.fullmatch(name) else draw(name) if naming.BATCH.fullmatch(name) else unknown


def _update(optimizer: training.Optimizer, outputs: list[StandIn]) -> None:
    tracked = tuple(value for value in outputs if is_tensor(value) and tensor_of(value).requires_grad)
    optimizer.zero_grad()
    training.backward(operations.apply("loss", tracked, {}))
    optimizer.step()
