"""`torch.nn` for stand-ins: real modules, whose layers have one weight and one bias each."""

from __future__ import annotations

import functools
import re
from collections import OrderedDict
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

import torch
from torch import nn

from ....tables import naming
from ...reference.modules import STANDS_FOR_STATISTICS
from . import operations, saving, smooth, world
from .value import (
    StandIn,
    derived,
    is_constant,
    is_parameter,
    is_tensor,
    parameter,
    setting,
    show_tensor,
    tensor_of,
    values_in,
    wrap,
)

_WEIGHTED = re.compile(r"Linear|Bilinear|Conv|Norm|Embedding|PReLU|Attention|Transformer|RNN|GRU|LSTM")
_FUNCTION_NAMES = {name.replace("_", ""): name for name in saving.METHODS | saving.DROPOUTS}
_FUNCTION_NAMES.update(bceloss="binary_cross_entropy", bcewithlogitsloss="binary_cross_entropy_with_logits")


class Module(nn.Module):
    """The base of the project's modules. It registers real tensors, and hands them out wrapped."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(self, Weighted):
            show_tensor(args[0])
        for value in values_in([args, kwargs]):
            tensor_of(value)  # The tracer knows a repeated call by its arguments' numbers.
        return super().__call__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        return wrapper(found) if isinstance(found, torch.Tensor) else found

    def __setattr__(self, name: str, value: Any) -> None:
        if "_parameters" not in vars(self):  # It comes before `super().__init__()`.
            super().__setattr__(name, value)
        elif isinstance(value, StandIn) and (is_parameter(value) or name in self._parameters or name in self._buffers):
            world.current().wrappers[id(tensor_of(value))] = value
            super().__setattr__(name, tensor_of(value))
        elif isinstance(value, StandIn):
            self._modules.pop(name, None)
            is_called = name in world.current().called_attributes and not naming.CALLEE_WITHOUT_WEIGHTS.search(name)
            if is_constant(value) and value.facts.network is None and naming.SAVES_ITS_RESULT.search(name):
                value.facts.member = name  # an activation that a setting has chosen
            elif is_constant(value) and (is_called or value.facts.network is not None or _is_pretrained(value)):
                self._modules[name] = network_of(value)
            vars(self)[name] = value
        elif type(value) in (bool, int, float, str) and name in vars(self):  # as each `train()` sets `training`
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def add_module(self, name: str, module: Any) -> None:
        self._modules[str(name)] = network_of(module) if isinstance(module, StandIn) else module

    def register_parameter(self, name: str, param: Any) -> None:
        real: Any = tensor_of(param) if isinstance(param, StandIn) else param
        self._parameters.setdefault(name, None)  # or torch would find an unknown of that name
        super().register_parameter(name, real)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        real = tensor_of(tensor) if isinstance(tensor, StandIn) else tensor
        self._buffers[name] = real.clone() if is_parameter(tensor) else real  # A move to a GPU leaves it no leaf.

    def register_backward_hook(self, hook: Any, prepend: Any = None) -> Any:
        world.current().assume("backward hooks of modules are not called")
        return setting("handle")

    register_full_backward_hook = register_backward_hook

    def _unchanged(self, *args: Any, **kwargs: Any) -> Any:
        return self

    to = cuda = cpu = float = double = half = type = share_memory = flatten_parameters = reset_parameters = _unchanged

    def train(self, mode: Any = True) -> Any:
        return super().train(bool(mode))

    def requires_grad_(self, requires_grad: Any = True) -> Any:
        return super().requires_grad_(bool(requires_grad))

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        given = state_dict if isinstance(state_dict, dict) else {}
        with torch.no_grad():
            for name, real in self.named_parameters():
                if isinstance(given.get(name), StandIn):
                    real.copy_(smooth.fitted(tensor_of(given[name]), real))
        return setting("incompatible keys")


def _is_pretrained(value: StandIn) -> bool:
    return naming.PRETRAINED_NETWORK.search(value.facts.name)


def wrapped_member(module: nn.Module, name: str) -> Any:
    """`module.parameters` and the like as the user's code sees them; the tracer still gets real tensors."""
    real = getattr(nn.Module, name)

    def listed(*args: Any, **kwargs: Any) -> Any:
        if name == "state_dict":
            held = [*module.named_parameters(), *module.named_buffers()]
            return OrderedDict((key, wrap(tensor.detach())) for key, tensor in held)
        found = real(module, *args, **kwargs)
        if name.startswith("named_"):
            return iter([(key, wrapper(tensor)) for key, tensor in found])
        return iter([wrapper(tensor) for tensor in found])

    return listed


def wrapper(real: torch.Tensor) -> StandIn:
    # One wrapper per tensor, since programs compare parameters by `id`.
    wrappers = world.current().wrappers
    if id(real) not in wrappers:
        wrappers[id(real)] = wrap(real)
    return wrappers[id(real)]  # type: ignore[no-any-return]


class Weighted(Module):
    """Saves what the real layer does: the input, and the weight unless only the weight needs a gradient."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        world.current().classes.add(type(self).__name__)
        label = f"layer {world.current().count('layers')}"
        self.weight = parameter(smooth.number(smooth.coefficient(label, 0.6, 0.95)))
        self.bias = parameter(smooth.number(smooth.coefficient(label + "b", -0.3, 0.3)))
        self.renormalises = isinstance(kwargs.get("max_norm"), (int, float))

    def __getattr__(self, name: str) -> Any:
        if name.endswith(("_features", "_channels", "_dim", "_layers", "_embeddings", "hidden_size", "groups")):
            return world.FEW
        if name in world.current().plan.missing.get(type(self).__name__, ()):
            return self.weight if name.startswith("weight") else setting(name)
        if name in ("kernel_size", "stride", "padding", "dilation", "output_padding"):
            return (world.FEW, world.FEW)
        return super().__getattr__(name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], StandIn) and args[0].facts.kind == "data":
            args[0].facts.kind = "tensor"  # Torch's layers take nothing else, so a later write to it is real.
        if self.renormalises:
            with torch.no_grad():
                operations.apply("mul_", (self.weight, 1), {})
        return self.layer(values_in([args, kwargs]))

    def layer(self, sources: list[StandIn], saved: Sequence[StandIn] = ()) -> StandIn:
        """One input is saved in any case. Of several, those in `saved` are."""
        world.current().count("operations")
        sources = [source for source in sources if not is_constant(source)] or sources[:1]
        tensors = [tensor_of(source) for source in sources] or [smooth.constant(0.6)]
        weight = tensor_of(self.weight)
        given = tensors[0] if len(tensors) == 1 else smooth.blend("inputs", tensors)
        # The second term passes the input on even where the project has set the weight to zero.
        result = torch.add(given * weight, given, alpha=0.2)
        for source in filter(is_tensor, saved):
            result = torch.add(result, tensor_of(source) * weight, alpha=0)
        if isinstance(self.bias, StandIn):
            result = result + tensor_of(self.bias)
        if self.keeps_weight:
            result = torch.add(result, weight.sin(), alpha=0.1)
        return derived(smooth.settle(smooth.full(result)), sources, known_tensor=True)

    @staticmethod
    def convert_sync_batchnorm(module: Any, *args: Any, **kwargs: Any) -> Any:
        return module

    keeps_weight = True


class Recurrent(Weighted):
    cell = False
    paired = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inner = self.layer(values_in([args, kwargs]), values_in(args) if self.cell else ())
        output, hidden, memory = (operations.apply(name, (inner,), {}) for name in ("output", "hidden", "memory"))
        state = (hidden, memory) if self.paired else hidden
        return state if self.cell else (output, state)


class Attention(Weighted):
    def __init__(self, *args: Any, batch_first: Any = False, **kwargs: Any) -> None:
        super().__init__()
        self.copies_inputs = batch_first is not False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        inner = self.layer(values_in([args, kwargs]), () if self.copies_inputs else values_in(args[:3]))
        return operations.apply("attend", (inner,), {}), operations.apply("attention", (inner,), {})


class Functional(Module):
    """An activation, a loss or any other layer without parameters."""

    function = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        flag_is_positional = self.function in saving.DROPOUTS or "lu" in self.function
        self.inplace = kwargs.get("inplace") is True or (flag_is_positional and any(item is True for item in args))
        self.reduction = kwargs.get("reduction")
        vars(self)["p"] = (*args, kwargs.get("p", 0.5))[0]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.function == "identity":
            return args[0]
        sources = tuple(values_in([args, kwargs]))
        options = {"inplace": self.inplace, "training": self.training, "reduction": self.reduction}
        rate = {"p": vars(self)["p"]} if self.function in saving.DROPOUTS else {}
        return operations.apply(self.function, sources, {**options, **rate})


class Network(Weighted):
    """An unknown callee with parameters. Like any network of two layers, its backward needs its weights."""

    __stands_for_statistics__ = True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.label = name
        if name in (*world.current().plan.weightless, *world.current().plan.hooked):
            self.requires_grad_(False)

    def forward(self, *args: Any, stand_in_function: str = "", **kwargs: Any) -> Any:
        world.current().count(f"called {self.label}")
        sources = values_in([args, [kwargs[key] for key in sorted(kwargs)]])
        sources = [source for source in sources if not is_constant(source)] or sources[:1]
        tensors = [tensor_of(source) for source in sources] or [smooth.constant(0.6)]
        result = self.layer([derived(smooth.function(stand_in_function, tensors), sources, known_tensor=True)])
        for child in self.children():
            result = values_in(child(result))[0]
        result = operations.apply("network", (result,), {})
        return operations.apply("Variable", (result, True), {}) if self.label in world.current().plan.hooked else result

    def train(self, mode: Any = True) -> Any:
        """Each part once, though unknowns may hold one another many times over."""
        for module in self.modules():
            vars(module)["training"] = bool(mode)
        return self


def network_of(value: StandIn) -> Network:
    """The parameters of an unknown. Those of `model.head` are among those of `model`."""
    facts = value.facts
    if facts.network is None:
        networks = world.current().networks
        facts.network = networks.get(facts.name) if world.current().plan.owners else None
        facts.network = facts.network or Network(facts.name)
        networks[facts.name] = facts.network
        if facts.owner is not None and not facts.owner.facts.imported and not is_tensor(facts.owner):
            network_of(facts.owner).add_module(facts.member, facts.network)
        for name, member in facts.members.items():
            if isinstance(member, nn.Module):
                facts.network.add_module(name, member)
    network: Network = facts.network
    return network


class Heir(Module):
    """Its base cannot be seen, and is taken for a network."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        base = self._modules.get("inherited") or Network(f"the base of {type(self).__name__}")
        self._modules["inherited"] = base
        return base(*args, **kwargs)


class Sequential(Module, nn.Sequential):
    def __init__(self, *layers: Any) -> None:
        super().__init__()
        named = layers[0].items() if len(layers) == 1 and isinstance(layers[0], dict) else enumerate(layers)
        for name, layer in named:
            self.add_module(str(name), layer)


class ModuleList(Module, nn.ModuleList):
    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.extend(modules or ())


class ModuleDict(Module, nn.ModuleDict):
    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        for name, module in dict(modules or {}).items():
            self.add_module(name, module)


class ParameterList(Module):
    def __init__(self, values: Any = None) -> None:
        super().__init__()
        self.extend(values or ())

    def append(self, value: StandIn) -> None:
        setattr(self, str(len(self)), value if is_parameter(value) else make_parameter(value))

    def extend(self, values: Any) -> None:
        for value in values:
            self.append(value)

    def __setitem__(self, index: int, value: StandIn) -> None:
        setattr(self, list(self._parameters)[index], value)

    def __getitem__(self, index: int) -> StandIn:
        return list(self)[index]

    def __iter__(self) -> Iterator[StandIn]:
        return iter([getattr(self, name) for name in self._parameters])

    def __len__(self) -> int:
        return len(self._parameters)


class ParameterDict(Module, MutableMapping[Any, StandIn]):
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def __setitem__(self, key: Any, value: StandIn) -> None:
        self._parameters[str(key)] = tensor_of(value if is_parameter(value) else make_parameter(value))  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> StandIn:
        return wrapper(self._parameters[str(key)])  # type: ignore[arg-type]

    def __delitem__(self, key: Any) -> None:
        del self._parameters[str(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._parameters))

    def __len__(self) -> int:
        return len(self._parameters)


class DataParallel(Module):
    def __init__(self, module: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        if isinstance(module, StandIn):
            network_of(module)
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def make_parameter(data: Any = None, requires_grad: Any = True) -> StandIn:
    # Its own numbers would often be zeros, which hide a cut gradient.
    label = f"parameter {world.current().count('layers')}"
    return parameter(smooth.sample(label) / 4 + 0.7, bool(requires_grad))


_CONTAINERS: dict[str, type] = {
    "Module": Module,
    "ScriptModule": Module,
    "Sequential": Sequential,
    "ModuleList": ModuleList,
    "ModuleDict": ModuleDict,
    "ParameterList": ParameterList,
    "ParameterDict": ParameterDict,
    "DataParallel": DataParallel,
    "DistributedDataParallel": DataParallel,
}


@functools.cache
def layer_class(name: str) -> type:
    """What stands for the class `torch.nn.<name>`."""
    if name in _CONTAINERS:
        return _CONTAINERS[name]
    if re.match(r"RNN|GRU|LSTM", name):
        return type(name, (Recurrent,), {"cell": name.endswith("Cell"), "paired": name.startswith("LSTM")})
    if name == "MultiheadAttention":
        return type(name, (Attention,), {})
    if _WEIGHTED.search(name) and not re.search("Instance|Response|Loss", name):
        keeps_weight = name not in ("Linear", "LazyLinear", "Embedding")
        return type(name, (Weighted,), {"keeps_weight": keeps_weight, STANDS_FOR_STATISTICS: "BatchNorm" in name})
    return type(name, (Functional,), {"function": _FUNCTION_NAMES.get(name.lower(), name.lower())})
