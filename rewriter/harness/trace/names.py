"""Finds the expressions by which the user's code can reach an object."""

from __future__ import annotations

import itertools
import re
import types
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

MOST_OBJECTS = 1500
MOST_DEPTH = 6
MOST_ITEMS = 8
OPAQUE = (types.ModuleType, type, types.FunctionType, types.MethodType, str, bytes, int, float, type(None))
ENDS = (torch.Tensor, torch.optim.Optimizer)
UNSPELLED = "..."
"""For a key such as a module. Only an expression for the whole dictionary can get at what it holds."""
WRAPPED = ("__wrapped_tensor__", "__wrapped_optimizer__")  # how a stand-in shows what it stands on


class Path(NamedTuple):
    """`whole` is `stem` followed by one subscript for each container in `nesting`."""

    whole: str
    stem: str
    nesting: tuple[str, ...] = ()


def reachable(variables: dict[str, Any]) -> Iterator[tuple[Path, Any]]:
    """Objects by breadth, so short paths come first. A tensor appears under each of its names."""
    queue = deque((Path(name, name), value, 0) for name, value in list(variables.items()) if _is_variable(name))
    visited = set()
    for _ in range(MOST_OBJECTS):
        if not queue:
            return
        path, value, depth = queue.popleft()
        value = unwrapped(value)
        yield path, value
        is_container = type(value) in (list, tuple)
        if depth < MOST_DEPTH and not issubclass(type(value), ENDS) and (is_container or id(value) not in visited):
            visited.add(id(value))
            parts = ((p, v) for p, v in _parts(path, value) if f"[{UNSPELLED}]" not in p.stem)
            queue.extend((p, v, depth + 1) for p, v in parts if not issubclass(type(v), OPAQUE))


def in_scope(frame: types.FrameType) -> Iterator[tuple[Path, Any]]:
    """Locals first, then the globals that the function mentions."""
    local = dict(frame.f_locals)
    mentioned = {name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals}
    return itertools.chain(reachable(local), reachable({k: v for k, v in mentioned.items() if k not in local}))


def kept_by(modules: Sequence[torch.nn.Module]) -> Iterator[tuple[Path, Any]]:
    """What the outermost of them hold, as their own methods name it."""
    parts = {id(part) for module in modules for part in _attributes(module).get("_modules", {}).values()}
    return (found for module in modules if id(module) not in parts for found in reachable({"self": module}))


class Spelling(NamedTuple):
    items: list[str]
    """Of a list display that holds exactly an optimizer's parameters, such as `*net.parameters()`."""
    optimizer: str


def spelling_of(optimizer: torch.optim.Optimizer, frame: types.FrameType) -> Spelling:
    """Each part is empty if the frame has no way to say it."""
    wanted = {id(p): p for group in optimizer.param_groups for p in group["params"]}
    any_frozen = not all(p.requires_grad for p in wanted.values())
    items, name = list[str](), ""
    for variables in (dict(frame.f_locals), frame.f_globals):
        parts, covered = [], set[int]()
        for path, value in reachable(variables):
            if value is optimizer and not re.search(r"\[\d", path.whole):
                name = name or path.whole
            # A list that is complete in this run may be longer in the next, so its items are not spelt out.
            elif issubclass(type(value), (torch.nn.Module, torch.Tensor)) and "[" not in path.whole:
                is_module = isinstance(value, torch.nn.Module)
                own = {id(p) for p in value.parameters()} if is_module else {id(value)}
                if own and own <= wanted.keys() and not own & covered:
                    covered |= own
                    parts.append(f"*{path.whole}.parameters()" if is_module else path.whole)
        if covered == wanted.keys() and len(parts) <= 3 and not any_frozen:
            items = items or parts
        if name:
            trainable = " if p.requires_grad" if any_frozen else ""
            return Spelling(
                items or [f'*(p for group in {name}.param_groups for p in group["params"]{trainable})'], name
            )
    return Spelling(items, "")


def labels(frames: list[types.FrameType], modules: list[torch.nn.Module]) -> dict[int, str]:
    """A name for each optimizer and parameter in sight, by `id`."""
    found: dict[int, str] = {}
    for frame in frames:
        for path, value in in_scope(frame):
            if issubclass(type(value), torch.nn.Module):
                for name, parameter in value.named_parameters():
                    found.setdefault(id(parameter), f"{path.whole}.{name}")
            elif issubclass(type(value), ENDS) and not isinstance(value, torch.nn.Parameter):
                found.setdefault(id(value), path.whole)
        for name, value in frame.f_locals.items():
            if issubclass(type(value), torch.nn.Parameter):
                found.setdefault(id(value), name)
    for module in modules:
        for name, parameter in module.named_parameters():
            found.setdefault(id(parameter), f"{type(module).__name__}.{name}")
    return found


def _is_variable(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not name.startswith("__")


def _attributes(value: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def unwrapped(value: Any) -> Any:
    if not issubclass(type(value), OPAQUE + ENDS):
        for name in WRAPPED:
            try:
                inner = object.__getattribute__(value, name)
            except AttributeError:
                continue
            if inner is not None:
                return inner
    return value


def _parts(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    kind = type(value)
    if issubclass(kind, (list, tuple, deque, dict)):
        container = next(base for base in (list, tuple, deque, dict) if issubclass(kind, base))
        items = dict.items(value) if container is dict else enumerate(container.__iter__(value))
        first = list(itertools.islice(items, MOST_ITEMS))
        is_record = container in (dict, list) and len({type(item) for _, item in first}) > 1
        nest = "namedtuple" if hasattr(kind, "_make") else container.__name__
        for key, item in first:
            whole = f"{path.whole}[{repr(key) if isinstance(key, (str, int)) else UNSPELLED}]"
            yield Path(whole, whole) if is_record else Path(whole, path.stem, (*path.nesting, nest)), item
        return
    if issubclass(kind, OPAQUE):
        return
    attributes = _attributes(value)
    if issubclass(kind, torch.nn.Module):
        for registry in ("_buffers", "_parameters", "_modules"):
            attributes.update(attributes.pop(registry, {}))
        attributes = {k: v for k, v in attributes.items() if not ("hook" in k and k.startswith("_"))}
    elif kind.__module__.startswith(("torch.utils", "logging", "argparse", "numpy", "matplotlib")):
        return
    for name, item in attributes.items():
        if _is_variable(name) or str(name).isdigit():
            whole = f"{path.whole}[{name}]" if name.isdigit() else f"{path.whole}.{name}"
            yield Path(whole, whole), item
