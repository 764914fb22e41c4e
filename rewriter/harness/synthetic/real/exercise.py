"""Builds a plan's subject and forms one update's loss. The planner and the replay share it, so they agree."""

from __future__ import annotations

import builtins
import collections
import collections.abc
import contextlib
import functools
import inspect
import math
import operator
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ....protocol.real import RealPlan
from ... import shims
from ...shims.notes import Notes
from ...shims.stubs import Stub
from .. import frames
from .loader import RealLoader
from .slots import Slot
from .values import Values, seeded, tensors_in

Watcher = Callable[[dict[str, Any], Callable[[], Any]], Any]


class NoGradient(Exception):
    pass


def prepare() -> tuple[RealLoader, Notes]:
    frames.root()
    notes = shims.install(stub_everything=True)
    sys.argv[1:] = []
    # Scripted functions run as Python, where a hazard has a line.
    vars(torch.jit).update(dict.fromkeys(("script", "script_method"), lambda target, *args, **kwargs: target))
    vars(torch.jit)["ScriptModule"] = type("ScriptModule", (torch.nn.Module,), {})
    for name in ("Callable", "Iterable", "Mapping", "MutableMapping", "Sequence"):
        vars(collections).setdefault(name, getattr(collections.abc, name))
    if numpy := sys.modules.get("numpy"):
        for kind in (bool, float, int):
            vars(numpy).setdefault(kind.__name__, kind)
    vars(time)["sleep"] = lambda seconds: None  # The search is bounded by work, and waiting is none.
    _skip_weights(notes)
    _watch_opening()
    return RealLoader(), notes


def _watch_opening() -> None:
    original = builtins.open

    def open_path(file: Any, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_code.co_filename
        if isinstance(file, int) and frames.project_file(caller):
            # A number that was guessed for a path would open, and close, one of this process's own files.
            raise TypeError("expected str or os.PathLike object, not 'int'")
        if isinstance(file, str) and frames.project_file(caller) and not os.path.exists(file):
            beside = os.path.join(os.path.dirname(caller), file)  # A default meant for the module's own folder.
            file = beside if os.path.isfile(beside) else file
        return original(file, *args, **kwargs)

    vars(builtins)["open"] = open_path


def _skip_weights(notes: Notes) -> None:
    def download(*args: Any, **kwargs: Any) -> dict[str, Any]:
        notes.add("pretrained weights were replaced by random ones")
        return collections.defaultdict(dict)

    def load(*args: Any, **kwargs: Any) -> Any:
        try:
            return read(*args, **kwargs)
        except FileNotFoundError:
            return download()

    def load_state_dict(module: torch.nn.Module, state: Any, *args: Any, **kwargs: Any) -> Any:
        return assign(module, state, *args, **kwargs) if state and not isinstance(state, Stub) else None

    import torch.utils.model_zoo

    read, assign = torch.load, torch.nn.Module.load_state_dict
    vars(torch)["load"] = load
    vars(torch.hub)["load_state_dict_from_url"] = vars(torch.utils.model_zoo)["load_url"] = download
    torch.nn.Module.load_state_dict = load_state_dict  # type: ignore[assignment, method-assign]


class Exercise:
    def __init__(self, plan: RealPlan, values: Values) -> None:
        self.plan = plan
        self.values = values
        values.frozen = plan.frozen
        self.subject: Any = None
        self.watchers: dict[tuple[str, str], Watcher] = {}
        """Called around the named functions, with their arguments."""
        # Values outside the graph are multiplied by it, so that a repair which changes one changes a gradient.
        self._witness = torch.ones((), requires_grad=True)
        self._seen: list[torch.Tensor] = []
        for file, function, _ in plan.read_arguments:
            names = [name for *place, name in plan.read_arguments if place == [file, function]]
            self.watchers[file, function] = functools.partial(self._read_arguments, names)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        loader = self.values.loader
        loader.module(self.plan.file)
        with contextlib.ExitStack() as undo:
            Stub.compute = self.values.answer
            undo.callback(setattr, Stub, "compute", None)
            for path in list(self.values.choices):
                if path.startswith("global.") and path.count(":") == 2 and path.endswith(":"):
                    file, name, _ = path.removeprefix("global.").split(":")
                    namespace = vars(loader.module(file))
                    if name in namespace:
                        undo.callback(namespace.__setitem__, name, namespace[name])
                    else:
                        undo.callback(namespace.pop, name, None)
                    namespace[name] = self.values.get(Slot(path, name, "", file))
            for (file, function), watcher in self.watchers.items():
                self._watch(file, function, watcher, undo)
            yield

    def _watch(self, file: str, qualified: str, watcher: Watcher, undo: contextlib.ExitStack) -> None:
        loader = self.values.loader
        owner, _, name = qualified.rpartition(".")
        homes = [loader.find(file, owner)] if owner else [loader.module(file), *loader.modules()]
        original: Any = vars(homes[0]).get(name)
        function = getattr(original, "__func__", original)
        if not inspect.isfunction(function):
            return
        signature = inspect.signature(function)

        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            return watcher(signature.bind(*args, **kwargs).arguments, lambda: function(*args, **kwargs))

        for home in homes:
            if vars(home).get(name) is original:
                setattr(home, name, watched if function is original else type(original)(watched))  # type: ignore[call-arg]
                undo.callback(setattr, home, name, original)

    def _read_arguments(self, names: list[str], arguments: dict[str, Any], call: Callable[[], Any]) -> Any:
        passed = list(tensors_in([arguments.get(name) for name in names]))
        result = call()
        self._seen += [part.detach().clone() for part in passed]
        return result

    def build(self) -> None:
        torch.default_generator.manual_seed(0)
        if "self" not in self.values.choices:
            return
        # This fills `torch.empty` with NaN: memory that nobody initialises would differ from run to run.
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        try:
            self.subject = self.values.get(Slot("self", "self"))
        finally:
            torch._C._set_deterministic_algorithms(False)
        owner = self.plan.function.partition(".")[0]
        if owner not in (base.__name__ for base in type(self.subject).__mro__):
            raise TypeError(f"{self.values.choices['self'].text} gave no {owner}")
        with torch.no_grad():
            for parameter in self.parameters():
                if not parameter.numel():
                    raise ValueError("a layer has a width of zero")
                if parameter.isnan().any():
                    parameter.copy_(torch.randn(parameter.shape) * 0.1)
        for network in self.networks():
            for buffers in (part._buffers for part in network.modules()):  # A move to a GPU leaves none a leaf.
                buffers.update({name: it.clone() for name, it in buffers.items() if isinstance(it, torch.nn.Parameter)})
            for name, parameter in network.named_parameters():
                if set(name.split(".")) & set(self.plan.frozen):
                    parameter.requires_grad_(False)

    def networks(self) -> list[torch.nn.Module]:
        found = [self.subject, *getattr(self.subject, "__dict__", {}).values(), *self.values.kept.values()]
        return [network for network in found if isinstance(network, torch.nn.Module)]

    def parameters(self) -> list[torch.Tensor]:
        found: list[Any] = [parameter for network in self.networks() for parameter in network.parameters()]
        found += [*getattr(self.subject, "__dict__", {}).values(), *self.values.shifts.values()]
        leaves = (part for part in found if isinstance(part, torch.Tensor) and part.requires_grad and part.is_leaf)
        lazy = torch.nn.parameter.UninitializedParameter
        return [*{id(leaf): leaf for leaf in leaves if not isinstance(leaf, lazy)}.values(), self._witness]

    def state(self) -> dict[str, tuple[dict[str, Any], str]]:
        """Where the subject and its parts keep things, by dotted name."""
        is_module = isinstance(self.subject, torch.nn.Module)
        owners = self.subject.named_modules() if is_module else [("", self.subject)]
        return {
            f"{prefix}.{name}".lstrip("."): (store, name)
            for prefix, owner in owners
            for store in (getattr(owner, "__dict__", {}), getattr(owner, "__dict__", {}).get("_buffers", {}))
            for name, value in store.items()
            if isinstance(value, (torch.Tensor, list, tuple))
        }

    def callee(self) -> Any:
        if self.subject is None and "self" not in self.values.choices:
            return self.values.loader.find(self.plan.file, self.plan.function)
        return getattr(self.subject, self.plan.function.rpartition(".")[2])

    def arguments(self, key: object) -> tuple[list[Any], dict[str, Any]]:
        self.values.next_call(key)
        return ([], {}) if self._constructs_only else self.values.arguments(self.callee(), "call")

    @property
    def _constructs_only(self) -> bool:
        return self.plan.function.endswith(".__init__")

    def loss(self, update: int) -> torch.Tensor:
        results: list[Any] = []
        for call in range(0 if self._constructs_only else self.plan.calls):
            positional, named = self.arguments((update, call))
            for name, place in self.plan.threaded.items() if results else ():
                named[name] = functools.reduce(operator.getitem, place, results[-1])
            results.append(self._call(positional, named))
        state = self.state()
        for store, name in (state[name] for name in self.plan.read_state if name in state):
            self._seen.append(store[name].detach().clone())
        trained, seen, self._seen = [], self._seen, []
        for result in results:
            for position, part in enumerate(result if isinstance(result, (tuple, list)) else [result]):
                for output in tensors_in(part):
                    if output.requires_grad and (self.plan.stop or position not in self.plan.untrained):
                        trained.append(output)
                    else:
                        seen.append(output.detach().clone())
        if self.plan.train_parameters:
            trained += [parameter * parameter for parameter in self.parameters()[:-1]]
        if not trained:
            raise NoGradient("nothing that it returns needs a gradient")
        terms = trained + [part.float().nan_to_num(0.0, 1.0, -1.0) * self._witness for part in seen]
        return torch.stack([_weighted(term, seeded(update, i)) for i, term in enumerate(terms)]).sum()

    def _call(self, positional: list[Any], named: dict[str, Any]) -> Any:
        hooked = isinstance(self.subject, torch.nn.Module) and self.plan.function.endswith(".forward")
        stop = self.plan.stop
        try:
            return (self.subject if hooked else self.callee())(*positional, **named)
        except Exception as error:
            if stop is None or frames.summary(error) != stop.message:
                raise
            pairs = zip(frames.callers(error), stop.variables)
            return [frame.f_locals.get(name) for (frame, _), names in pairs for name in names]

    @contextlib.contextmanager
    def update(self) -> Iterator[None]:
        """Afterwards, detach what the subject stored meanwhile, as the real loop is taken to."""
        before = {path: store[name] for path, (store, name) in self.state().items()}
        yield
        for path, (store, name) in () if self.plan.keep_state else self.state().items():
            if store[name] is not before.get(path):
                store[name] = _detached(store[name])
            elif isinstance(store[name], list):
                store[name][:] = _detached(store[name])
            elif isinstance(store[name], torch.Tensor) and path in self.plan.read_state:
                store[name] = _detached(store[name])


def _weighted(term: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    term = torch.view_as_real(term) if term.is_complex() else term
    weights = torch.randn(term.shape, generator=generator) / math.sqrt(max(term.numel(), 1))
    return (term * weights).sum().float()


def _detached(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_detached, value))
    return value.detach() if isinstance(value, torch.Tensor) and value.grad_fn else value
