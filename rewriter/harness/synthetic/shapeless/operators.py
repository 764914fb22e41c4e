"""Python's operators, attributes and items on a `Value`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

from ...trace.stacks import beyond_torch
from . import calls, items, library, modules, operations, smooth, world
from .value import (
    Known,
    StandIn,
    derived,
    is_constant,
    is_due,
    is_tensor,
    number_of,
    part,
    setting,
    show_tensor,
    size,
    tensor_of,
    values_in,
    words_for,
    wrap,
)

_BINARY = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "matmul": "matmul",
    "pow": "pow",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_xor",
    "rshift": "bitwise_xor",
}
_SYMBOLS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _number(thing: object) -> float | None:
    if isinstance(thing, StandIn):
        return number_of(thing) if is_constant(thing) else None
    return thing if isinstance(thing, (int, float)) else None


def _binary(python_name: str, left: Any, right: Any) -> Any:
    for sequence, other in ((left, right), (right, left)):
        if isinstance(sequence, (list, tuple)) and not is_tensor(other):
            if python_name == "mul":
                return sequence * max(int(other), 1)
            if python_name == "add":
                return type(sequence)([*left, *right]) if type(sequence) in (list, tuple) else sequence
    if sources := [value for value in values_in([left, right]) if not is_constant(value)]:
        result = operations.apply(_BINARY[python_name], (left, right), {}, known_tensor=False)
        result.facts.may_be = "anything" if all(value.facts.may_be == "anything" for value in sources) else ""
        return result
    try:
        number = float(getattr(operator, f"__{python_name}__")(_number(left), _number(right)))
    except (TypeError, ArithmeticError):
        number = None
    return setting(f"({left!r} {python_name} {right!r})", number)


def _in_place(python_name: str, left: StandIn, right: Any) -> Any:
    if is_tensor(left) and left.facts.may_be != "anything" and python_name != "matmul":
        return operations.apply(_BINARY[python_name] + "_", (left, right), {})
    return _binary(python_name, left, right)  # An unknown may be a plain number: no write is made up.


def _unary(name: str, value: StandIn) -> Any:
    if is_constant(value):
        return setting(f"{name}({value!r})", -number_of(value) if name == "neg" else number_of(value))
    result = operations.apply(name, (value,), {}, known_tensor=False)
    if name == "bitwise_not":
        result.facts.truth = lambda: not value
    return result


def _compare(name: str, value: StandIn, other: Any) -> Any:
    if name in ("eq", "ne") and (other is value or other is None):
        return (other is value) == (name == "eq")
    sources = values_in([value, other])
    if isinstance(other, str) or all(map(is_constant, sources)):
        result = setting(f"{value!r} {_SYMBOLS[name]} {other!r}")
        result.facts.truth = lambda: _compare_settings(name, value, other)
        return result
    result = operations.apply(name, (value, other), {}, known_tensor=False)
    result.facts.truth = lambda: world.current().guess_order(is_due(result.facts.age) != (name == "ne"))
    return result


def _compare_settings(name: str, value: StandIn, other: Any) -> bool:
    if isinstance(other, StandIn) and other.facts.kind == "size" and value.facts.kind != "size":
        return _compare_settings({"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}.get(name, name), other, value)
    limit = _number(other)
    if value.facts.kind == "size":  # There is enough of everything, and a batch is as large as expected.
        if isinstance(other, StandIn) and other.facts.kind == "size":  # Nor is it longer than the one before.
            return world.current().guess_order(name in ("eq", "le", "ge"))
        equal = isinstance(other, StandIn) or limit not in (0, 1)
        return world.current().guess_order({"eq": equal, "ne": not equal}.get(name, name in ("gt", "ge")))
    if limit is not None and name not in ("eq", "ne") and value.facts.number is None and not isinstance(other, StandIn):
        question = f"{value!r} {_SYMBOLS[name]} {limit!r}"  # Perhaps a rate or a weight, which may be off.
        answer = world.current().answer(question, getattr(operator, name)(number_of(value), limit))
        return answer if question in world.current().plan.choices else world.current().guess_order(answer)
    if limit is not None and (name not in ("eq", "ne") or value.facts.number is not None):
        return world.current().guess_order(getattr(operator, name)(number_of(value), limit))
    # An unknown setting equals the first thing that it is compared with and may be set to, and nothing else.
    run = world.current()
    prefix = f"{value!r} == "
    taken = any(answer for question, answer in run.choices.items() if question.startswith(prefix))
    plausible = not isinstance(other, (int, float, str)) or other not in (0, -1, "", "none", "None")
    if isinstance(other, str) and (words := _compared_here(words_for(value))):
        plausible = other in words
    return run.choose(f"{prefix}{other!r}", plausible and not taken) == (name != "ne")


def _contains(value: StandIn, item: Any) -> bool:
    if isinstance(item, (int, float)) and not is_constant(value):  # as in `if -1 in scores: return`
        return world.current().guess_order(is_due(value.facts.age))
    return world.current().choose(f"{item!r} in {value!r}", True)


def _compared_here(words: list[str]) -> list[str]:
    """Those that the running function has in its text. Settings files use one key for many things."""
    constants = next((code.co_consts for _, code in beyond_torch(sys._getframe())), ()) if words else ()
    return [word for word in words if any(word in (it if type(it) is tuple else (it,)) for it in constants)]


def _get_attribute(value: StandIn, name: str) -> Any:
    if name in ("__name__", "__version__", "__file__"):
        return "99.0.0" if name == "__version__" else repr(value)
    if name.startswith("__") or name == "facts":
        raise AttributeError(name)
    facts = value.facts
    if name in facts.members:
        return facts.members[name]
    if facts.imported:
        if (known := library.lookup(f"{facts.name}.{name}")) is not None:
            return known
    elif name in _PROPERTIES and (facts.kind != "setting" or name in ("shape", "ndim")):
        show_tensor(value)
        return _PROPERTIES[name](value)
    elif name in ("weight", "bias") and (network := _network_around(value)) is not None:
        return getattr(network, name)
    elif name in ("weight", "bias") and is_constant(value):
        if facts.name in world.current().plan.weighted:
            return getattr(modules.network_of(value), name)
        world.current().on_weightless(facts.name, is_called=False)
    elif name == "param_groups" and (optimizer := calls.optimizer_of(value, certain=True)) is not None:
        return optimizer.param_groups
    member = part(value, name) if not is_tensor(value) else Field(Known("tensor", name, facts.age))
    member.facts.owner, member.facts.member = value, name
    member.facts.may_be = "anything" if facts.may_be and name not in ("T", "mT", "real", "imag") else ""
    if not is_tensor(value):
        facts.members[name] = member
    return member


def _network_around(value: StandIn | None) -> Any:
    while value is not None and value.facts.network is None:
        value = value.facts.owner
    return None if value is None else value.facts.network


class Field(StandIn):
    """An attribute of a tensor: nearly always a method, so the view that a field would be is put off."""

    def make_tensor(self) -> Any:
        assert self.facts.owner is not None
        return smooth.view(tensor_of(self.facts.owner), self.facts.member)


def _gradient(value: StandIn) -> StandIn | None:
    real = tensor_of(value)
    return wrap(real.grad) if (real.is_leaf or real.retains_grad) and real.grad is not None else None


@dataclass(frozen=True)
class _GraphNode:
    """One of autograd's, for code that walks the graph."""

    real: Any

    @property
    def variable(self) -> StandIn:
        return modules.wrapper(self.real.variable)

    @property
    def next_functions(self) -> list[tuple[_GraphNode | None, int]]:
        return [(earlier and _GraphNode(earlier), number) for earlier, number in self.real.next_functions]


_PROPERTIES: dict[str, Callable[[StandIn], Any]] = {
    "data": lambda value: derived(tensor_of(value).data, [value]),
    "grad": _gradient,
    "grad_fn": lambda value: (node := tensor_of(value).grad_fn) and _GraphNode(node),
    "requires_grad": lambda value: tensor_of(value).requires_grad,
    "is_leaf": lambda value: tensor_of(value).is_leaf,
    "is_cuda": lambda value: False,
    "is_sparse": lambda value: False,
    "shape": lambda value: size(len(value)),
    "ndim": lambda value: size(),
    "device": lambda value: setting("device"),
    "dtype": lambda value: setting("dtype"),
}


def _set_attribute(value: StandIn, name: str, item: Any) -> None:
    if name == "requires_grad" and not is_constant(value):
        operations.require_grad(value, item)
    elif name in ("data", "grad") and is_tensor(value):
        real = tensor_of(value)
        given = None if item is None else smooth.fitted(tensor_of(item).detach(), real).expand_as(real).clone()
        setattr(real, name, given)
    else:
        value.facts.members[name] = item
        if name in vars(value) or any(map(is_tensor, values_in(item))):
            _show(value, name, item)
        if isinstance(item, nn.Module) and value.facts.network is not None:
            value.facts.network.add_module(name, item)


def _show(value: StandIn, name: str, item: Any) -> None:
    """Lets the tracer find a tensor under the name that the project has given it."""
    vars(value)[name] = item
    if value.facts.owner is not None and value.facts.owner.facts.members.get(value.facts.member) is value:
        _show(value.facts.owner, value.facts.member, value)


def _may_be_an_entry(value: StandIn, index: object) -> bool:
    """Of a list or a dictionary."""
    return bool(value.facts.may_be) and (isinstance(index, (int, str)) or is_constant(index))


def _get_item(value: StandIn, index: Any) -> Any:
    facts = value.facts
    if facts.kind == "size":
        return size(int(number_of(value)))
    if isinstance(index, tuple):
        show_tensor(value)
    if _may_be_an_entry(value, index):
        return facts.members.get(f"[{index!r}]", part(value, repr(index) if is_constant(index) else index))
    if isinstance(index, str):
        return facts.members.setdefault(index, part(value, index)) if not is_tensor(value) else part(value, index)
    if is_constant(value) and all(map(is_constant, values_in(index))):
        if isinstance(index, slice):
            return value if not world.current().loops else next(value)
        return facts.members.setdefault(f"[{index!r}]", part(value, f"[{index!r}]"))
    return items.get_item(value, index)


def _set_item(value: StandIn, index: Any, item: Any) -> None:
    if _may_be_an_entry(value, index):
        value.facts.members[f"[{index!r}]"] = item
    elif isinstance(index, str):
        value.facts.members[index] = item
    elif not is_tensor(value) and (isinstance(item, nn.Module) or not values_in(item)):
        value.facts.members[f"[{index!r}]"] = item
    else:
        items.set_item(value, index, item)


def _bases(value: StandIn, bases: tuple[Any, ...]) -> tuple[type, ...]:
    """A class of the project may derive from one that cannot be seen."""
    first_unknown = next(base for base in bases if isinstance(base, StandIn))
    has_a_module = any(isinstance(base, type) and issubclass(base, nn.Module) for base in bases)
    return (library.unknown_base("" if has_a_module else value.facts.name),) if value is first_unknown else ()


def attach() -> None:
    def method(function: Callable[..., Any], name: str, *, reflected: bool = False) -> Callable[..., Any]:
        if reflected:
            return lambda value, other: function(name, other, value)
        return lambda value, *others: function(name, value, *others)

    methods: dict[str, Any] = {
        "call": lambda value, /, *args, **kwargs: calls.call(value, args, kwargs),
        "getattr": _get_attribute,
        "setattr": _set_attribute,
        "delattr": lambda value, name: None,
        "getitem": _get_item,
        "setitem": _set_item,
        "delitem": lambda value, index: None,
        "contains": _contains,
        "mro_entries": _bases,
        "neg": method(_unary, "neg"),
        "abs": method(_unary, "abs"),
        "invert": method(_unary, "bitwise_not"),
        "pos": lambda value: value,
        "round": lambda value, digits=None: value,
    }
    for name in _BINARY:
        methods[name] = method(_binary, name)
        methods["r" + name] = method(_binary, name, reflected=True)
        methods["i" + name] = method(_in_place, name)
    for name in _SYMBOLS:
        methods[name] = method(_compare, name)
    for name, function in methods.items():
        setattr(StandIn, f"__{name}__", function)
