"""Torch's functions and tensor methods on stand-ins. Values differ from the real ones; what is saved does not."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....tables import naming
from ....tables.operations import SAVE_OUTPUT_IN_PLACE, words
from . import saving, smooth, training, world
from .value import (
    Known,
    StandIn,
    as_data,
    derived,
    is_constant,
    is_due,
    is_tensor,
    part,
    show_tensor,
    size,
    tensor_of,
    values_in,
    wrap,
)

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
_NOT_OPERANDS = words("dim axis keepdim device dtype out inplace size training non_blocking reduction")
_LEAKY = 0.8
_SHIFT = 0.07
"""A ReLU changes positive numbers too, so that it shows whether its result or its input is read."""
_OTHER_FLOATS = re.compile(r"double|half|float(16|64)")
_INTEGER_TYPE = re.compile(r"torch\.(u?int|long|bool)|(Long|Int|Byte|Bool)Tensor")


class Indexed(NamedTuple):
    values: StandIn
    indices: StandIn


def apply(name: str, args: Arguments, kwargs: Keywords, *, known_tensor: bool = True) -> Any:
    """`torch.name(*args)`, or `args[0].name(*args[1:])`."""
    world.current().count("operations")
    if not args and kwargs:
        first = next((key for key in ("input", "data", "tensors") if key in kwargs), None)
        if first is not None:
            args, kwargs = (kwargs[first],), {key: item for key, item in kwargs.items() if key != first}
    if known_tensor and args:
        show_tensor(args[0])
    if isinstance(kwargs.get("out"), StandIn):
        return _overwrite(kwargs["out"], tensor_of(apply(name, args, {**kwargs, "out": None})))
    if name.startswith("_foreach_") and args and isinstance(args[0], (list, tuple)):
        columns = (arg if isinstance(arg, (list, tuple)) else [arg] * len(args[0]) for arg in args)
        return [apply(name.removeprefix("_foreach_"), row, kwargs) for row in zip(*columns)]
    if name in _SPECIAL:
        return _SPECIAL[name](args, kwargs)
    if name.rstrip("_") in saving.DROPOUTS and name != "gumbel_softmax" and _drops_nothing(args, kwargs):
        return args[0]
    if name.endswith("_") and name not in saving.SAME_TENSOR:
        return _write(name[:-1], args, kwargs)
    if kwargs.get("inplace") is True or (name == "relu" and args[-1] is True):
        return _write(name, args, kwargs)
    if (made := _create(name, args, kwargs)) is not None:
        return made
    if args and isinstance(args[0], StandIn) and (moved := _rearrange(name, args, kwargs)) is not None:
        return moved
    sources = _operands(args, kwargs)
    if name in saving.STACKS or name in saving.JOINS:
        return _join(name, args, kwargs)
    along_a_dimension = "dim" in kwargs or "axis" in kwargs or (len(args) > 1 and not is_tensor(args[1]))
    if name in saving.ALWAYS_WITH_INDICES or (name in saving.WITH_INDICES and along_a_dimension):
        best = smooth.function(name, _tensors(sources))
        return Indexed(derived(best, sources, known_tensor=True), wrap(best.detach() + 0.1, sources[0].facts.age))
    result = _compute(name, args, kwargs)
    reduction = kwargs.get("reduction")
    if is_loss(name) and not (isinstance(reduction, str) and reduction == "none"):
        result = smooth.average(result)
    value = derived(result, sources, known_tensor=known_tensor)
    value.facts.is_gradient = name == "mul" and any(source.facts.is_gradient for source in sources)
    return value


def _drops_nothing(args: Arguments, kwargs: Keywords) -> bool:
    """Such a dropout gives back the very tensor, and does not write to it."""
    rate = args[1] if len(args) > 1 else kwargs.get("p")
    if isinstance(rate, StandIn) and kwargs.get("inplace") is True:
        return not world.current().answer(f"{rate!r} > 0", True)
    return kwargs.get("training") is False or (isinstance(rate, (int, float)) and rate == 0)


def _operands(args: Arguments, kwargs: Keywords) -> list[StandIn]:
    found = values_in([args, [kwargs[key] for key in sorted(kwargs) if key not in _NOT_OPERANDS]])
    varying = [value for value in found if not is_constant(value)]
    return varying or found[:1]


def _tensors(sources: list[StandIn]) -> list[Tensor]:
    return [tensor_of(source) for source in sources] or [smooth.constant(0.6)]


def operand(thing: object) -> Tensor | float:
    if isinstance(thing, (int, float)):
        return smooth.tame(thing)
    return tensor_of(thing if isinstance(thing, StandIn) else from_data(thing, detach=False))


def _compute(name: str, args: Arguments, kwargs: Keywords) -> Tensor:
    if name in saving.ARITHMETIC:
        left, right = _arithmetic_operands(saving.ARITHMETIC[name], args, kwargs)
        result: Tensor = getattr(torch, saving.ARITHMETIC[name])(left, right)
        return result
    sources = _operands(args, kwargs)
    tensors = _tensors(sources)
    # Numbers such as an exponent or a bound select the function, so that `x ** 2` is not `x ** 3`.
    label = name + _numbers(name, args)
    if name == "neg":
        return -tensors[0]
    if name in saving.REDUCTIONS:
        return _reduce(name, sources, whole=len(args) == 1 and "dim" not in kwargs and "axis" not in kwargs)
    if name in saving.PRODUCTS and len(tensors) > 1:
        return smooth.settle(smooth.blend(name, [tensors[0] * tensors[1], *tensors[2:]]))
    if name in SAVE_OUTPUT_IN_PLACE:
        result = torch.nn.functional.leaky_relu(tensors[0] - _SHIFT, _LEAKY)
        return torch.add(result, tensors[0].sin(), alpha=0)  # Saves the input.
    if name in saving.SAVE_OUTPUT:
        return _saving_output(name, _before_saving_output(label, tensors))
    if name in saving.SAVE_INPUT or name in saving.SAVE_BOTH:
        result = smooth.function(label, [smooth.bend(tensor) for tensor in tensors])
        return result.tanh() if name in saving.SAVE_BOTH else result
    if name in saving.SAVE_NOTHING:
        return smooth.blend(name, tensors[:1])
    if name in saving.SAVE_INDEX:
        return _selecting(name, tensors)
    if name in saving.DROPOUTS:
        return tensors[0] * (1 + smooth.noise() / 2)
    if name in saving.NO_GRADIENT:
        return smooth.function(label, [tensor.detach() for tensor in tensors]).sigmoid()
    return smooth.function(label, tensors)


def _arithmetic_operands(name: str, args: Arguments, kwargs: Keywords) -> tuple[Tensor, Tensor | float]:
    if len(args) == 3:  # The old spelling, `x.add_(alpha, other)`.
        args, kwargs = (args[0], args[2]), {"alpha": args[1]}
    left, right = operand(args[0]), operand(args[1] if len(args) > 1 else kwargs["other"])
    if name == "mul":
        # A weight that is zero by default must not hide its term from the verifier.
        left, right = (0.1 if isinstance(factor, float) and factor == 0 else factor for factor in (left, right))
    if name == "div":
        right = smooth.divisor(right) if isinstance(right, Tensor) else right or 0.1
    if "alpha" in kwargs:
        right = right * operand(kwargs["alpha"]) * 0.01
    return (left if isinstance(left, Tensor) else smooth.number(left)), right


def _selecting(name: str, tensors: list[Tensor]) -> Tensor:
    """One of the first two is the index. The value does not depend on which, so `no_grad` does not change it."""
    products = [first.clone() * second.clone() for first, second in zip(tensors, tensors[1:2])]
    result = smooth.blend(name, [*tensors, *products])
    index = next((tensor for tensor in tensors[:2] if not tensor.requires_grad), None)
    return result if index is None else smooth.saving(result, index)


def _before_saving_output(label: str, tensors: list[Tensor]) -> Tensor:
    if label == "relu":
        return tensors[0] - _SHIFT
    blended = smooth.blend(label, tensors)
    peak = max(smooth.magnitudes(blended))
    return smooth.scaled(blended, 1 / peak) if peak > 2.5 else blended  # Keeps tanh from saturating.


def _saving_output(name: str, fresh: Tensor) -> Tensor:
    """Writes to `fresh`, with an operation that saves its result."""
    if name == "relu":
        return torch.nn.functional.leaky_relu_(fresh, _LEAKY)
    return fresh.exp_() if name == "exp" else fresh.tanh_()  # The tracer knows a ratio by its `exp`.


def _reduce(name: str, sources: list[StandIn], *, whole: bool) -> Tensor:
    stacked = sources[0].facts.stacked if sources else ()
    if whole and stacked:
        # Exact, so that one backward of stacked losses equals a backward of each.
        total = sum((smooth.average(tensor_of(item)) for item in stacked), smooth.number(0.0))
        return total if name == "sum" else total / len(stacked)
    tensor = _tensors(sources)[0]
    if whole and name == "sum" and any(source.facts.is_gradient for source in sources):
        return tensor.sum()
    if whole and tensor.dim():
        return smooth.average(tensor if name == "mean" else smooth.scaled(tensor, 1.5))
    return smooth.blend(name, [tensor]) if tensor.dim() else tensor.sum()


def is_loss(name: str) -> bool:
    return naming.LOSS_FUNCTION.search(name)


def _write(name: str, args: Arguments, kwargs: Keywords) -> StandIn:
    """An in-place operation: a real write, of the value that its out-of-place form gives."""
    target: StandIn = args[0]
    real = writable(target)
    world.current().on_write(real)
    target.facts.stacked = ()
    target.facts.age = max(source.facts.age for source in [target, *values_in(args)])
    if name in saving.ARITHMETIC:
        name = saving.ARITHMETIC[name]
        _, right = _arithmetic_operands(name, args, kwargs)
        written = getattr(real, name + "_")(smooth.fitted(right, real) if isinstance(right, Tensor) else right)
        if written is not real:  # The tracer sends a write that torch refuses to a copy.
            return wrap(written, target.facts.age)
    elif name == "copy":
        source = operand(args[1])
        _overwrite(target, source if isinstance(source, Tensor) else smooth.constant(source))
    elif name in saving.FILLED:
        real.fill_(saving.FILLED[name])
    elif name in saving.RANDOM:
        _overwrite(target, smooth.noise() + 0.5)
    elif name in SAVE_OUTPUT_IN_PLACE:
        torch.nn.functional.leaky_relu_(real.sub_(_SHIFT), _LEAKY)
    elif name in saving.SAVE_OUTPUT:
        _overwrite(target, _before_saving_output(name + _numbers(name, args), [real]))
        _saving_output(name, real)
    else:
        before = wrap(real.clone(), target.facts.age)
        _overwrite(target, tensor_of(apply(name, (before, *args[1:]), {**kwargs, "inplace": False})))
    return target


def writable(target: StandIn) -> Tensor:
    real = tensor_of(target)
    if target.facts.is_piece and real.requires_grad and torch.is_grad_enabled():  # torch refuses this write
        real = vars(target)["__wrapped_tensor__"] = smooth.one_of_several_views(real.clone())
        target.facts.is_piece = False
    return smooth.one_of_several_views(real) if target.facts.is_row and real.requires_grad else real


def _numbers(name: str, args: Arguments) -> str:
    return "" if name == "relu" else "".join(f",{item}" for item in args[1:] if isinstance(item, (int, float)))


def _overwrite(target: StandIn, source: Tensor) -> StandIn:
    real = writable(target)
    world.current().on_write(real)
    real.copy_(smooth.fitted(source, real).clone())  # Two parts of one stand-in overlap.
    return target


def _create(name: str, args: Arguments, kwargs: Keywords) -> StandIn | None:
    stem = name.removesuffix("_like").removeprefix("new_")
    if stem in saving.FILLED:
        is_one_number = name == stem and len(args) == 1 and not values_in(args) and args[0] in (1, (), [], (1,), [1])
        made = wrap((smooth.number if is_one_number else smooth.constant)(saving.FILLED[stem]))
    elif name in saving.PATTERNS:
        made = wrap(smooth.sample(name))
    elif stem in saving.RANDOM:
        shaping = [value for value in values_in([args, kwargs]) if is_tensor(value) and stem == name]
        made = derived(smooth.blend(name, [smooth.noise(), *_tensors(shaping)]).detach(), shaping, known_tensor=True)
    elif name in ("tensor", "new_tensor"):
        made = from_data(args[name == "new_tensor"], detach=True)
    elif name == "new":
        made = wrap(smooth.constant(0.0))
    else:
        return None
    if kwargs.get("requires_grad") is True:
        tensor_of(made).requires_grad_()
    return made


def from_data(data: object, *, detach: bool) -> StandIn:
    """A tensor that holds what a value, a number or a nested list does."""
    sources = values_in(data)
    if sources:
        tensors = _tensors(sources)
        tensor = smooth.full(tensors[0]).clone() if len(tensors) == 1 else smooth.interleave(tensors)
    else:
        fill = smooth.number if isinstance(data, float) else smooth.constant
        while isinstance(data, (list, tuple)) and data:
            data = data[0]
        tensor = fill(smooth.tame(data) if isinstance(data, (int, float)) else 0.6)
    made = derived(tensor.detach() if detach else tensor, sources, known_tensor=True)
    if len(sources) > 1:
        made.facts.stacked = tuple(wrap((item.detach() if detach else item).clone()) for item in _tensors(sources))
    return made


def as_tensor(args: Arguments, kwargs: Keywords) -> StandIn:
    """`torch.FloatTensor(x)` and the like, which keep a tensor's graph and copy anything else."""
    return args[0] if len(args) == 1 and is_tensor(args[0]) else from_data(args[:1], detach=True)


def may_copy() -> bool:
    """Asked where the source leaves open whether an operation gives a copy."""
    world.current().count("may copy")
    return world.current().plan.copying


def _rearrange(name: str, args: Arguments, kwargs: Keywords) -> Any:
    value: StandIn = args[0]
    facts = value.facts
    if name in saving.SIZES:
        return size(len(value))
    if name in saving.SAME_TENSOR and _INTEGER_TYPE.search(repr([*args[1:2], kwargs.get("dtype")])):
        name = "long"
    is_cast = name in saving.SAME_TENSOR and _OTHER_FLOATS.search(repr([name, *args[1:2], kwargs.get("dtype")]))
    if is_cast and is_tensor(value) and may_copy():
        return wrap(tensor_of(value).clone(), facts.age)
    if name in saving.SAME_TENSOR:
        return wrap(tensor_of(value).contiguous(), facts.age) if name == "contiguous" and is_tensor(value) else value
    if name in saving.LEAVE_TORCH:
        if is_tensor(value):
            tensor_of(value).tolist()  # The verifier compares what the user's code takes out of torch.
        left = as_data(tensor_of(value), [value]) if not is_constant(value) else value
        left.facts.truth = facts.truth
        return left
    if name in saving.CAST_TO_INTEGERS:
        return derived(tensor_of(value).detach().clone(), [value], known_tensor=True)
    if name in saving.COPIES:
        if name == "clone" and facts.kind == "data":
            facts.kind = "tensor"  # Nothing else has this method.
        return derived(tensor_of(value).clone(), [value]) if not is_constant(value) or name == "clone" else value
    if name in saving.EXPANSIONS and is_tensor(value) and may_copy():
        return part(value, name)  # No longer contiguous, so `contiguous` and `reshape` copy it.
    if name in saving.RESHAPES:
        real = tensor_of(value)
        # `reshape` copies what has been transposed.
        copies = name in ("reshape", "flatten") and not real.is_contiguous()
        reshaped = derived(real.clone() if copies or not is_tensor(value) else real.view_as(real), [value])
        reshaped.facts.stacked = facts.stacked
        return reshaped
    if name in saving.REORDERS:
        return part(value, name + _numbers(name, args))
    if name in saving.SPLITS:
        pieces = wrap(smooth.one_of_several_views(tensor_of(value)), facts.age) if is_tensor(value) else value
        pieces.facts.is_piece = is_tensor(value)
        count = args[1] if len(args) > 1 else kwargs.get("chunks")
        if name == "chunk" and isinstance(count, int) and count <= smooth.SIZE:
            return tuple(part(pieces, position) for position in range(count))
        return pieces
    return None


def _join(name: str, args: Arguments, kwargs: Keywords) -> StandIn:
    sources = values_in(args[0])
    dimension = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis", 0))
    if name in saving.STACKS or (isinstance(dimension, int) and dimension == 0 and name != "hstack"):
        joined = from_data(sources, detach=False)
        if len(sources) == 1 and isinstance(args[0], (list, tuple)):
            joined.facts.stacked = (wrap(tensor_of(sources[0]).clone()),)
        return joined
    return derived(smooth.blend("cat", _tensors(sources)), sources, known_tensor=True)


def _detach(args: Arguments, kwargs: Keywords) -> StandIn:
    detached = derived(tensor_of(args[0]).detach(), [args[0]], known_tensor=True)
    detached.facts.stacked = tuple(wrap(tensor_of(item).detach()) for item in args[0].facts.stacked)
    return detached


def _detach_in_place(args: Arguments, kwargs: Keywords) -> Any:
    value: StandIn = args[0]
    real = tensor_of(value)
    value.facts.stacked = ()
    if real._base is None:
        real.detach_()
    else:  # Torch refuses this on a view, but a stand-in may be a view where the real tensor is none.
        vars(value)["__wrapped_tensor__"] = real.detach()
    return value


def require_grad(value: StandIn, wanted: object) -> StandIn:
    real = tensor_of(value)
    if real.is_leaf:
        real.requires_grad_(bool(wanted))
    value.facts.kind = "tensor"
    return value


def _variable(args: Arguments, kwargs: Keywords) -> StandIn:
    value = _detach((args[0] if isinstance(args[0], StandIn) else from_data(args[0], detach=True),), {})
    return require_grad(value, args[1] if len(args) > 1 else kwargs.get("requires_grad", False))


def _fixed_truth(truth: bool) -> Callable[[Arguments, Keywords], StandIn]:
    return lambda args, kwargs: StandIn(Known("data", "mask", truth=lambda: truth), smooth.constant(0.3 + 0.4 * truth))


def _any_or_all(args: Arguments, kwargs: Keywords) -> StandIn:
    source = values_in(args)[0]
    result = as_data(tensor_of(source), [source])
    result.facts.truth = source.facts.truth or (lambda: world.current().guess_order(is_due(source.facts.age)))
    return result


_SPECIAL: dict[str, Callable[[Arguments, Keywords], Any]] = {
    "detach": _detach,
    "detach_": _detach_in_place,
    "requires_grad_": lambda args, kwargs: require_grad(args[0], (*args[1:], *kwargs.values(), True)[0]),
    "Variable": _variable,
    "as_tensor": as_tensor,
    "from_numpy": as_tensor,
    "backward": lambda args, kwargs: training.backward(*args, **kwargs),
    "grad": lambda args, kwargs: training.grad(*args, **kwargs),
    "clip_grad_norm": lambda args, kwargs: training.clip(*args, **kwargs),
    "clip_grad_norm_": lambda args, kwargs: training.clip(*args, **kwargs),
    "clip_grad_value_": lambda args, kwargs: training.clip(*args, **kwargs),
    "isnan": _fixed_truth(False),
    "isinf": _fixed_truth(False),
    "isfinite": _fixed_truth(True),
    "any": _any_or_all,
    "all": _any_or_all,
    "retain_grad": lambda args, kwargs: tensor_of(args[0]).retain_grad(),
    "register_hook": lambda args, kwargs: None,
}
