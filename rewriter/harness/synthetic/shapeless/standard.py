"""Python's builtins and standard library for stand-ins: what only computes is real, what acts is unknown."""

from __future__ import annotations

import builtins
import collections
import dataclasses
import functools
import importlib
import itertools
import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ....tables import naming
from ....tables.operations import words
from . import attributes, operations, world
from .value import StandIn, is_constant, number_of, setting, size, values_in, words_for
from .world import DEFAULTS, FEW, MANY

WHOLE = 6
"""Ranges up to this length are not shortened."""

_REAL = words(
    """__future__ abc bisect collections collections.abc contextlib contextvars copy dataclasses enum functools heapq
    inspect itertools numbers operator re string types typing weakref"""
)


class ShortRange(Sequence[int]):
    """A few numbers of a long range, its ends among them; more of them for the outermost training loop."""

    def __init__(self, whole: range, few: Sequence[int], *, is_known: bool = True) -> None:
        self.whole = whole
        self.is_known = is_known
        self.few = few

    def __len__(self) -> int:
        return len(self.few)

    def __getitem__(self, index: Any) -> Any:
        return self.few[index]

    def __iter__(self) -> Iterator[int]:
        yield from self.whole[:MANY] if world.current().stretched else self.few


def short_range(*bounds: Any) -> Sequence[int]:
    if any(isinstance(bound, StandIn) for bound in bounds):
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        step = 1 if isinstance(step, StandIn) else step
        if step < 0:
            return ShortRange(range(FEW - 1, -1, -1), range(FEW - 1, -1, -1), is_known=False)
        start = start if isinstance(start, int) else 0
        if isinstance(stop, StandIn) and stop.facts.kind == "size" and number_of(stop) != FEW:
            return ShortRange(range(start, int(stop), step), range(start, int(stop), step), is_known=False)
        endless = range(start, start + MANY * step, step)
        return ShortRange(endless, endless[:FEW], is_known=False)
    whole = range(*bounds)
    if len(whole) <= WHOLE:
        return whole
    # Code often does something on the last round only, such as detaching its state.
    ascending = whole if whole.step > 0 else whole[::-1]
    return ShortRange(whole, sorted([*ascending[: FEW - 1], ascending[-1]], reverse=whole.step < 0))


def _conversion(real: Callable[..., Any]) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], StandIn):
            return args[0] if is_constant(args[0]) else operations.apply("item", args[:1], {})
        return real(*args, **kwargs)

    return convert


def _deque(iterable: Any = (), maxlen: Any = None) -> collections.deque[Any]:
    return collections.deque(iterable, MANY if isinstance(maxlen, StandIn) else maxlen)


def _len(thing: Any) -> Any:
    if isinstance(thing, StandIn):
        return size(len(thing))
    if isinstance(thing, (list, tuple, dict)):
        return len(thing)
    try:
        return type(thing).__len__(thing)  # The project's own `__len__` may give an unknown.
    except AttributeError:
        return size()


SUBSTITUTES: dict[type, Any] = {
    int: _conversion(int),
    float: _conversion(float),
    range: short_range,
    collections.deque: _deque,
}
"""Types, whose names must stay bound to them. Only calls of them are redirected."""


def _isinstance(thing: Any, kinds: Any) -> bool:
    if isinstance(kinds, tuple):
        return any(_isinstance(thing, kind) for kind in kinds)
    if isinstance(kinds, StandIn):
        return isinstance(thing, StandIn) and thing.facts.kind == "data" and kinds.facts.name == "numpy.ndarray"
    if kinds is str and is_constant(thing):
        return naming.TEXT.search(thing.facts.member or thing.facts.name)
    return isinstance(thing, kinds)


def _extreme(real: Callable[..., Any]) -> Callable[..., Any]:
    def pick(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], StandIn):
            return args[0]
        return real(*args, **kwargs)

    return pick


def _setattr(thing: Any, name: Any, value: Any) -> None:
    if not isinstance(name, StandIn):
        setattr(thing, name, value)
    elif not isinstance(thing, StandIn):
        attributes.open_up(thing)


def _hasattr(thing: Any, name: Any) -> bool:
    if isinstance(name, StandIn):
        return True
    if isinstance(thing, StandIn) and thing.facts.member == name:
        return False  # Ends a search through wrappers, as for `env.env.env`.
    return name in dir(thing) if attributes.is_open(thing) and not isinstance(thing, dict) else hasattr(thing, name)


def is_selectable(thing: object) -> bool:
    return isinstance(thing, (type, FunctionType, MethodType))


def pick(choices: Mapping[Any, Any], key: StandIn) -> Any:
    """What an unknown name selects: the class or function that the suspect is in, or else what the settings name."""
    named = {choice.__name__: choice for choice in choices.values() if is_selectable(choice)}
    wanted = (named[name] for name in world.current().plan.wanted if name in named)
    return next(itertools.chain(wanted, (choices[word] for word in words_for(key) if word in choices)), None)


def _eval(text: Any, *scopes: Any) -> Any:
    """Only as a way to look up a name."""
    names = sys._getframe(1).f_globals
    words = words_for(text) if isinstance(text, StandIn) else [text] * isinstance(text, str)
    found = next((names[word] for word in words if word in names), None)
    return setting("eval", imported=True)(text, *scopes) if found is None else found  # type: ignore[operator]


def _getattr(thing: Any, name: Any, *default: Any) -> Any:
    if isinstance(name, StandIn):
        picked = pick(vars(thing), name) if isinstance(thing, ModuleType) else None
        return setting(f"getattr({name!r})") if picked is None else picked
    return default[0] if default and not _hasattr(thing, name) else getattr(thing, name)


def _vars(thing: Any) -> Any:
    return thing if isinstance(thing, StandIn) else vars(thing)


def make_builtins() -> dict[str, Any]:
    replaced = {name: setting(name, imported=True) for name in ("open", "input", "exit", "quit", "exec")}
    replaced.update({name: setting(name) for name in world.current().plan.missing.get("", ())})
    return {
        **vars(builtins),
        **replaced,
        "print": lambda *args, **kwargs: None,
        "breakpoint": lambda: None,
        "__build_class__": attributes.build_class,
        "eval": _eval,
        "len": _len,
        "iter": lambda thing, *end: thing if is_constant(thing) and thing.facts.items is None else iter(thing, *end),
        "isinstance": _isinstance,
        "getattr": _getattr,
        "setattr": _setattr,
        "hasattr": _hasattr,
        "vars": _vars,
        "min": _extreme(min),
        "max": _extreme(max),
    }


class _Parser:
    """`argparse.ArgumentParser`, run with no arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.options: dict[str, Any] = {}
        self.names: list[str] = []

    def add_argument(self, *flags: str, **how: Any) -> None:
        name = how.get("dest") or next((flag for flag in flags if flag.startswith("--")), flags[0])
        name = name.lstrip("-").replace("-", "_")
        self.names.append(name)
        default = how.get("default", {"store_true": False, "store_false": True}.get(how.get("action", "")))
        if isinstance(default, str) and how.get("type") in (int, float):
            default = how["type"](default)
        required = how.get("required") is True or not flags[0].startswith("-")
        if not required and world.current().plan.defaults:
            self.options.setdefault(name, default)

    def set_defaults(self, **defaults: Any) -> None:
        self.options.update(defaults)

    def parse_args(self, *args: Any, **kwargs: Any) -> StandIn:
        parsed = setting("args")
        parsed.facts.members.update(self.options)
        parsed.facts.items = self.names or None  # for `for name in vars(args)`
        if self.options:
            world.current().assume(DEFAULTS)
        return parsed

    def parse_known_args(self, *args: Any, **kwargs: Any) -> tuple[StandIn, list[str]]:
        return self.parse_args(), []

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: self  # Groups and subcommands add to the same options.


class _Random(random.Random):
    """Draws from a buffer that shortened loops have left nearly empty."""

    def __init__(self, seed: Any = None) -> None:
        super().__init__(0)

    def seed(self, *args: Any, **kwargs: Any) -> None:
        super().seed(0)

    def sample(self, population: Any, k: Any, **options: Any) -> Any:
        return super().sample(list(population), min(int(k), len(population), FEW))

    def randint(self, a: Any, b: Any) -> int:
        return super().randint(int(a), max(int(a), min(int(b), int(a) + FEW - 1)))


def _mathematical(name: str) -> Any:
    real = getattr(math, name)

    def compute(*args: Any) -> Any:
        if values_in(args):
            return setting(f"math.{name}", imported=True)(*args)  # type: ignore[operator]
        return real(*args)

    return compute if callable(real) else real


class _Worker:
    """A process or a thread: starting it runs its target here."""

    def __init__(self, group: Any = None, target: Any = None, name: Any = None, args: Any = (), **options: Any) -> None:
        self._work: Callable[[], Any] = functools.partial(target or dict, *args, **options.get("kwargs", {}))

    def run(self) -> None:
        self._work()

    def start(self) -> None:
        self.run()

    def join(self, *timeout: Any) -> None:
        pass


WORKERS = dict.fromkeys(("multiprocessing.Process", "torch.multiprocessing.Process", "threading.Thread"), _Worker)


@functools.cache
def _compiled(text: str) -> CodeType:
    return compile(text, "<string>", "exec", dont_inherit=True)


def module(name: str) -> Any:
    """What stands for a module of the standard library, or None if it is unknown."""
    if name == "dataclasses":  # Each rehearsal defines the project's classes anew, and would compile their methods too.
        vars(dataclasses)["exec"] = lambda text, *scopes: exec(_compiled(text), *scopes)
    if name in _REAL:
        return importlib.import_module(name)
    if name == "math":
        return SimpleNamespace(**{key: _mathematical(key) for key in dir(math) if not key.startswith("_")})
    if name == "random":
        generator = _Random()
        methods = {key: getattr(generator, key) for key in random.__all__ if hasattr(generator, key)}
        return SimpleNamespace(**methods, Random=_Random, SystemRandom=_Random)
    if name in ("argparse", "configargparse"):
        stub = setting(name, imported=True)
        stub.facts.members.update(ArgumentParser=_Parser, ArgParser=_Parser, Namespace=SimpleNamespace)
        return stub
    return None
