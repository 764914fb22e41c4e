"""The hooks that transformed code calls: they steer branches and loops, and let unknowns take any shape."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import re
import sys
import traceback
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, MappingView, Sized
from types import SimpleNamespace
from typing import Any

from torch import nn

from ....protocol.shapeless import text_of
from ....tables.errors import is_autograd_fault
from . import modules, smooth, standard, world
from .attributes import open_up
from .value import StandIn, derived, is_constant, is_parameter, is_tensor, part, setting, tensor_of, values_in
from .world import FEW, MANY

Failure = Exception

_CUTS_THE_GRAPH = re.compile(r"detach|\.data\b|\.item\(|\.numpy\(|\.tolist\(|\.size\(|\.shape\b|\blen\(|repackage")
_DOTTED_NAME = re.compile(r"(?<![\w.])[A-Za-z_][\w.]*")
_THRESHOLD = re.compile(r"[<>]|\blen\(")
_RANGE_LOOP = re.compile(r"for (\w+) in ")
_LONGEST_LOOP, _LONGEST_CYCLE, _DEEPEST_RECURSION = 16, 2000, 8
_LARGEST_DICTIONARY = 256


def reach(file: str, line: int) -> None:
    world.current().count(f"reached {file}:{line}")
    world.current().count("visits")


def entered(function: str) -> None:
    world.current().on_call(function)


def recurring() -> None:
    """A made-up test may never end a recursion. Its innermost call then fails, and gives an unknown.

    From then on it stays shallow, since a walk over an unknown tree would take each branch to the same depth.
    """
    run, frame = world.current(), sys._getframe(1)
    endless = f"endless {os.path.basename(frame.f_code.co_filename)}:{frame.f_code.co_name}"
    deepest = 2 if run.counts[endless] else _DEEPEST_RECURSION
    if sum(outer.f_code is frame.f_code for outer, _ in traceback.walk_stack(frame)) > deepest:
        run.count(endless)
        raise RecursionError("it calls itself again and again")


def is_fatal(statement: str) -> bool:
    error = sys.exc_info()[1]
    assert isinstance(error, Exception)
    run = world.current()
    # An error that is let through passes the hooks of every caller, none of which may then swallow it.
    if error is not run.raised and run.on_failure(statement, error):
        return False
    run.raised = error
    return True


def must_pass() -> bool:
    """Asked in each of the user's handlers, which must hide neither the end of the run nor what made it fail."""
    error = sys.exc_info()[1]
    assert error is not None
    return isinstance(error, world.Finished) or error is world.current().raised or is_autograd_fault(error)


def substitute(statement: str) -> StandIn:
    frame = sys._getframe(1)
    names = {**frame.f_globals, **frame.f_locals}
    read = []
    for dotted in _DOTTED_NAME.findall(statement.partition(" = ")[2] or statement):
        first, *attributes = dotted.split(".")
        found = names.get(first)
        for attribute in attributes:
            if not isinstance(found, StandIn):
                found = getattr(found, "__dict__", {}).get(attribute)
        read += [value for value in values_in(found) if not is_constant(value)]
    if not read:
        return setting(statement.partition(" = ")[0])
    tensors = [tensor_of(value) for value in read]
    if _CUTS_THE_GRAPH.search(statement):
        tensors = [tensor.detach() for tensor in tensors]
    elif any(tensor.requires_grad for tensor in tensors):
        world.current().assume(f"`{statement[:60]}` is a smooth function of what it reads")
    return derived(smooth.function(statement, tensors), read)


def begin_test() -> None:
    world.current().guesses.clear()


def branch(test: str, value: Any, leaves: bool) -> bool:
    """`leaves`: the body ends the loop or the function, which a made-up comparison should not bring about."""
    run = world.current()
    outcome = bool(value)
    if test in run.plan.forced:
        text, turn = text_of(test), run.count(test)
        run.on_forced(test, sys._getframe(1))
        if "%" in text or (_THRESHOLD.search(text) and run.plan.periodic):
            met = turn % FEW == 0
        else:
            met = turn >= FEW or leaves or not _THRESHOLD.search(text)
        outcome = run.plan.forced[test] if met else outcome
    elif outcome and leaves and test not in run.plan.leaving and any(kind == "order" for kind, _ in run.guesses):
        run.held_back.add(test)
        outcome = False
    run.on_branch(test, outcome, run.guesses)
    return outcome


def goes_on(begun: None, value: Any) -> bool:
    return bool(value) or any(kind == "order" for kind, _ in world.current().guesses)


def feeds_on(value: bool) -> bool:
    """For a generator's `while`, which never yields if it cycles through a list that missing data has left empty."""
    if world.current().count("turns of generators") % _LONGEST_CYCLE == 0:
        raise RuntimeError("a generator has nothing to yield")
    return value


def loop(key: str, iterable: Any, pattern: Any) -> Iterator[Any]:
    run = world.current()
    outermost = key == run.plan.outer and key not in run.loops
    endless = isinstance(iterable, (itertools.count, itertools.cycle))
    limit = (
        MANY if outermost else FEW if endless else _LONGEST_LOOP if isinstance(iterable, Sized) else _LONGEST_LOOP // 2
    )
    if isinstance(iterable, (dict, MappingView)) and not outermost:  # Each entry may be a setting that is read later.
        limit = _LARGEST_DICTIONARY
    items = iter(iterable) if isinstance(iterable, Iterable) or hasattr(iterable, "__getitem__") else iter(setting(key))
    depth, done, trained, start = len(run.loops), 0, run.counts["updates"], run.tally()
    if variable := _RANGE_LOOP.match(text_of(key) if ":" in key else ""):
        whole = iterable.whole if isinstance(iterable, standard.ShortRange) and iterable.is_known else iterable
        run.ranges.pop(variable[1], None)
        run.ranges.update({variable[1]: whole} if isinstance(whole, range) else {})
    try:
        while limit > 0:
            run.loops[depth:] = [key]
            run.stretched = outermost
            try:
                item = next(items)
            except StopIteration:
                return
            finally:
                run.stretched = False
            is_data = not _is_structure(item)
            limit, done = limit - is_data, done + is_data
            run.on_iteration(key)
            updates = run.counts["updates"]
            yield unpack(item, pattern)
            if run.cuts_short(key, run.counts["updates"] > updates and is_data):
                return
            is_idle = done <= FEW and is_data and not outermost and run.counts["updates"] == trained
            if is_idle and run.is_costly(key, done, start):
                return
    finally:
        if run.loops[depth : depth + 1] == [key]:
            del run.loops[depth:]


def _is_structure(item: Any) -> bool:
    """A loop over layers or parameters is never cut short."""
    parts = item if isinstance(item, tuple) else (item,)
    return any(isinstance(each, nn.Module) or is_parameter(each) for each in parts)


def turns(key: str) -> Iterator[Any]:
    """A `while` loop is a `for` loop over this, so that it ends."""
    return loop(key, range(MANY if key == world.current().plan.outer else standard.WHOLE), None)


def unpack(value: Any, pattern: Any) -> Any:
    if pattern is None or pattern == "*":
        return value
    if isinstance(value, StandIn):
        split = value.facts.split or (lambda position: None)
        parts = [split(position) for position in range(len(pattern))]
        items = [part(value, position) if found is None else found for position, found in enumerate(parts)]
    elif "*" in pattern:
        return value
    else:
        items = list(value)
        if len(items) == FEW != len(pattern) and _of_unknown_length(value, items):
            items = [items[position % FEW] for position in range(len(pattern))]
    if len(items) != len(pattern):
        raise ValueError(f"cannot unpack {len(items)} values into {len(pattern)}")
    return [unpack(item, inner) for item, inner in zip(items, pattern)]


def _of_unknown_length(value: Any, items: list[Any]) -> bool:
    """As after `zip(*batch)` or `map(f, batch)`. A tuple that the source spells out has the length that it has."""
    return not isinstance(value, tuple) and bool(values_in(items))


def unpack_each(iterable: Any, pattern: Any) -> Iterator[Any]:
    return (unpack(item, pattern) for item in iterable)


def item(container: Any, index: Any, caught: bool) -> Any:
    if isinstance(container, nn.ModuleDict):
        container = dict(container.items())
    if isinstance(container, dict) and not hasattr(type(container), "__missing__"):
        keys = list(container.keys()) if isinstance(index, StandIn) or index not in container else None
        if keys and isinstance(index, StandIn) and not any(key is index for key in keys):
            picked = standard.pick(container, index)
            if picked is None and "__builtins__" in container:
                return setting(f"[{index!r}]")  # A module's names.
            return container[keys[0]] if picked is None else picked
        if keys and isinstance(index, str) and isinstance(keys[0], StandIn):
            return container[keys[0]][index]
        if keys is not None and isinstance(index, str) and not caught and not index.startswith("__"):
            return setting(index)  # It would have come from a file.
    elif isinstance(container, (list, tuple, deque, nn.ModuleList, nn.Sequential)) and len(container):
        if isinstance(index, StandIn):
            return container[min(max(index.__index__(), -1), len(container) - 1)]
        if isinstance(index, int) and index >= len(container) and not isinstance(container, tuple) and not caught:
            return container[-1]  # The loop that filled it was cut short.
    return container[index]


class _Table:
    """An unknown setting is a key of a table from which the project selects a class or a function by name."""

    def __init__(self, entries: dict[Any, Any]) -> None:
        self.entries = entries

    def __contains__(self, key: object) -> bool:
        return key in self.entries or is_constant(key)


def searched(container: Any) -> Any:
    """For `key in container`."""
    is_table = type(container) is dict and container and all(map(standard.is_selectable, container.values()))
    return _Table(container) if is_table else container


def as_flag(value: Any) -> Any:
    """For `value is True`."""
    return bool(value) if isinstance(value, StandIn) else value


def or_none(value: Any) -> Any:
    """For `value is None`."""
    is_open = isinstance(value, StandIn) and not is_tensor(value) and not value.facts.is_computed
    is_open = is_open and value.facts.network is None and value.facts.number is None and not value.facts.is_built
    return None if is_open and world.current().answer(f"{value!r} is None", False) else value


def optional(package: str) -> None:
    """Before an import that the project is prepared to do without."""
    if not world.current().answer(f"{package} is installed", True):
        raise ImportError(package)


def attributes(owner: Any) -> Any:
    if isinstance(owner, StandIn):
        return owner
    world.current().attributes_of = owner
    return owner.__dict__


def updating_from(update: Any) -> Any:
    """After `self.__dict__.update(config)` with an unknown `config`, any attribute may be there."""
    owner = world.current().attributes_of
    if owner is None or getattr(update, "__self__", None) is not owner.__dict__:
        return update
    return lambda source, **others: open_up(owner) if isinstance(source, StandIn) else update(source, **others)


class _Updating:
    """Makes `x[i] += y` mean `x[i] = x[i] + y`: a stand-in's item is a view of all of it, not of a part."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, index: Any) -> Any:
        return self.value[index].clone()

    def __setitem__(self, index: Any, item: Any) -> None:
        self.value[index] = item


def updating(container: Any) -> Any:
    return _Updating(container) if is_tensor(container) and not container.facts.may_be else container


def listing(owner: Any, name: str) -> Any:
    found = getattr(owner, name)
    if name == "__getattribute__":
        return functools.partial(getattr, owner) if isinstance(owner, StandIn) else found
    if getattr(found, "__func__", None) is getattr(nn.Module, name):
        return modules.wrapped_member(found.__self__, name)
    return found


def substituted(callee: Any) -> Any:
    return standard.SUBSTITUTES.get(callee, callee) if isinstance(callee, type) else callee


class _Rest:
    """`*unknown` or `**unknown` in a call: as many arguments as the callee still needs."""

    def __init__(self, value: StandIn) -> None:
        self.value = value


def spread(value: Any) -> Any:
    return [_Rest(value)] if isinstance(value, StandIn) else value


def spread_keywords(value: Any) -> Any:
    if isinstance(value, StandIn):
        return {f"rest of {id(value)}": _Rest(value)}
    if not isinstance(value, dict):
        return value
    unnamed = [each for key, item in value.items() if not isinstance(key, str) for each in values_in(item)]
    named = {key: item for key, item in value.items() if isinstance(key, str)}
    return {**named, **(spread_keywords(unnamed[0]) if unnamed else {})}


def filling(callee: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        rests = [thing for thing in [*args, *kwargs.values()] if isinstance(thing, _Rest)]
        if not rests:
            return callee(*args, **kwargs)
        if isinstance(callee, StandIn):
            opened = [thing.value if isinstance(thing, _Rest) else thing for thing in args]
            opened += [thing.value for thing in kwargs.values() if isinstance(thing, _Rest)]
            return callee(*opened, **{key: item for key, item in kwargs.items() if not isinstance(item, _Rest)})  # type: ignore[operator]
        named = {key: thing for key, thing in kwargs.items() if not isinstance(thing, _Rest)}
        if callee is SimpleNamespace:  # Its attributes are those of the unknown.
            rests[-1].value.facts.members.update(named)
            return rests[-1].value
        required, open_ended = required_parameters(callee)
        missing = [name for name in required if name not in named][sum(not isinstance(a, _Rest) for a in args) :]
        if len(named) < len(kwargs):
            plain = [thing for thing in args if not isinstance(thing, _Rest)]
            known = rests[-1].value.facts.members
            named.update({name: known.get(name, part(rests[-1].value, name)) for name in missing})
            return callee(*plain, **named)
        count = len(missing) or FEW * open_ended
        given = [
            each
            for thing in args
            for each in (unpack(thing.value, (None,) * count) if isinstance(thing, _Rest) else [thing])
        ]
        return callee(*given, **named)

    return call


def _parameters(callee: Any) -> Collection[inspect.Parameter]:
    try:
        return inspect.signature(callee.forward if isinstance(callee, nn.Module) else callee).parameters.values()
    except (TypeError, ValueError):
        return [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]


def optional_parameters(callee: Any) -> list[str]:
    return [each.name for each in _parameters(callee) if each.default is None]


def required_parameters(callee: Any) -> tuple[list[str], bool]:
    """The names that a call must give, and whether it may give any number more."""
    parameters = _parameters(callee)
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [each.name for each in parameters if each.default is each.empty and each.kind not in variadic]
    return required, any(each.kind is each.VAR_POSITIONAL for each in parameters)
