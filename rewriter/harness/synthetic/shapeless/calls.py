"""What a call of something unknown does."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable
from types import GeneratorType
from typing import Any

import torch
from torch import nn

from ....tables import naming
from ....tables.operations import words
from . import attributes, modules, operations, saving, smooth, training, world
from .operations import Arguments, Keywords
from .training import Optimizer
from .value import (
    Known,
    StandIn,
    as_data,
    derived,
    draw,
    is_constant,
    is_parameter,
    is_tensor,
    setting,
    tensor_of,
    values_in,
    wrap,
)

JOINED_OR_NOT = "the results of an unknown call may or may not share a graph"
LISTINGS = ("parameters", "named_parameters", "state_dict", "buffers", "named_buffers")

_WITHOUT_GRAPHS = ("numpy", "math", "scipy", "sklearn", "skimage", "cv2", "PIL", "pandas", "gym", "time", "os")
_SOURCES_OF_DATA = words("step reset sample next __next__ recv get_batch next_batch sample_batch")
_PROGRESS_BARS = words("tqdm tqdm_notebook track progress_bar progressbar log_every")
_GIVE_BACK_THE_FIRST = words(
    """spectral_norm weight_norm compile script trace convert_sync_batchnorm convert_model unwrap_model
    pack_padded_sequence scale scale_loss DDP DistributedDataParallel DataParallel setup_module FSDP
    FullyShardedDataParallel fully_shard prepare_model get_peft_model GradSampleModule parallelize_module"""
)
_WRAP_AN_OPTIMIZER = words("DistributedOptimizer Lookahead LARC LARS FP16_Optimizer prepare_optimizer setup_optimizers")
_ATTRIBUTE_DICTIONARIES = words("Munch EasyDict AttrDict DotMap")
_RUN_A_PROGRAM = words("Fire run CLI cli automain")
_SUPPLY_ARGUMENTS = ("hydra.", "click.", "typer.", "gin.", "sacred.", "pyrallis.", "draccus.")
_GIVE_BACK_THE_OWNER = words("train eval to cuda cpu float double half apply share_memory")
_KEEP_THE_NUMBERS = words(
    """array asarray stack vstack concatenate squeeze expand_dims reshape copy float32 float64 int64"""
)


def call(callee: StandIn, args: Arguments, kwargs: Keywords) -> Any:
    facts = callee.facts
    name = facts.member or facts.name.rpartition(".")[2]
    owner = facts.owner if not facts.imported else None
    if owner is not None and is_tensor(owner) and name in ("zero_grad", "step"):  # A call on weights had built it.
        owner.facts.name = owner.facts.name or f"optimizer no. {world.current().count('nameless optimizers')}"
    elif owner is not None and is_tensor(owner) and (hasattr(torch.Tensor, name) or not _may_save_its_result("", name)):
        return operations.apply(name, (owner, *args), kwargs)
    if len(args) == 1 and not kwargs and _is_definition(args[0]) and name not in (*saving.METHODS, "apply", "map"):
        if name in _RUN_A_PROGRAM and inspect.isfunction(args[0]):
            return supplied_with_unknowns(args[0])()
        if naming.HOLDS_AN_UPDATE.fullmatch(name):
            return setting(f"{facts.name}({args[0].__name__})")
        mode = world.current().grad_mode(facts.name) if inspect.isfunction(args[0]) else None
        decorated = supplied_with_unknowns(args[0]) if facts.name.startswith(_SUPPLY_ARGUMENTS) and mode else args[0]
        return mode(decorated) if callable(mode) else decorated
    if name not in _PROGRESS_BARS:
        args, kwargs = tuple(map(_listed, args)), {key: _listed(item) for key, item in kwargs.items()}
    for meaning in (_as_wrapper, _as_training_call, _as_method, _as_library_call):
        result = meaning(callee, owner, name, args, kwargs)
        if result is not NotImplemented:
            return result
    return _as_unknown(callee, owner, name, args, kwargs)


def _is_definition(thing: Any) -> bool:
    is_named = (inspect.isfunction(thing) and thing.__name__ != "<lambda>") or inspect.isclass(thing)
    return is_named and thing.__module__ != "builtins"


def supplied_with_unknowns(function: Callable[..., Any]) -> Callable[..., Any]:
    """A package takes the missing arguments from the command line or from files."""

    @functools.wraps(function, updated=())
    def supplied(*args: Any, **kwargs: Any) -> Any:
        parameters = list(inspect.signature(function).parameters.values())[len(args) :]
        required = (it.name for it in parameters if it.default is it.empty and it.kind is it.POSITIONAL_OR_KEYWORD)
        return function(*args, **{**{name: setting(name) for name in required}, **kwargs})

    return supplied


def _as_wrapper(callee: StandIn, owner: StandIn | None, name: str, args: Arguments, kwargs: Keywords) -> Any:
    if name in _PROGRESS_BARS and (args or "iterable" in kwargs):
        return StandIn(Known("setting", name, items=args[0] if args else kwargs["iterable"]))
    if name in _GIVE_BACK_THE_FIRST and args and isinstance(args[0], (StandIn, nn.Module)):
        return args[0]
    if name in _WRAP_AN_OPTIMIZER and args and isinstance(args[0], Optimizer):
        return args[0]
    if name in _ATTRIBUTE_DICTIONARIES and callee.facts.imported and all(type(arg) is dict for arg in args):
        return attributes.AttributeDictionary(*args, **kwargs)
    if callee.facts.name == "deepspeed.initialize" and isinstance(kwargs.get("model"), nn.Module):
        return _engine(kwargs["model"], kwargs.get("optimizer")), setting("optimizer"), setting("loader"), None
    if name in ("prepare", "initialize", "setup") and any(
        isinstance(arg, (nn.Module, Optimizer, list)) for arg in args
    ):
        return args if len(args) > 1 else args[0]
    if name == "pad_packed_sequence":
        return args[0], setting("lengths")
    if name == "checkpoint" and args and callable(args[0]):
        return args[0](*args[1:])
    return NotImplemented


def _engine(model: nn.Module, given: object) -> nn.Module:
    """DeepSpeed's wraps the model, and takes the backward and the step upon itself."""
    engine = modules.DataParallel(model)
    optimizer = given if isinstance(given, Optimizer) else Optimizer(map(wrap, model.parameters()))

    def step() -> None:
        optimizer.step()
        optimizer.zero_grad()

    def backward(loss: StandIn, retain_graph: Any = None, scale_wrt_gas: Any = None) -> None:
        training.backward(loss, retain_graph=retain_graph)

    vars(engine).update(backward=backward, step=step)
    attributes.open_up(engine)
    return engine


def _as_training_call(callee: StandIn, owner: StandIn | None, name: str, args: Arguments, kwargs: Keywords) -> Any:
    if name in ("backward", "manual_backward") and args and (owner is None or is_constant(owner)):
        if name == "backward" and not naming.PASSES_KEYWORDS_ON.search(callee.facts.name):
            _require_known(kwargs)
        return operations.apply("backward", args, kwargs)  # A framework's `accelerator.backward(loss)`.
    if name in ("step", "optimizer_step") and args and isinstance(args[0], Optimizer):
        return args[0].step()  # A gradient scaler's.
    if "Scaler" in name and len(args) > 1 and is_tensor(args[0]) and isinstance(args[1], Optimizer):  # timm's
        training.backward(args[0], create_graph=kwargs.get("create_graph") is True)
        return args[1].step() if kwargs.get("need_update", True) else None
    if "clip_grad" in name:
        return operations.apply("clip_grad_norm_", args, kwargs)
    if owner is not None and name in ("zero_grad", "step") and not values_in(args):
        if owner.facts.network is not None and name == "zero_grad":
            return owner.facts.network.zero_grad()
        if (optimizer := optimizer_of(owner, certain=name == "step" and owner.facts.zeroed)) is not None:
            return getattr(optimizer, name)(*args)
        if name == "zero_grad":
            owner.facts.zeroed = True
            return None
    builds_one = name == "instantiate" or "optim" in name.lower()
    candidates = [*args, *kwargs.values()] if builds_one else [kwargs.get("params", args[0] if args else None)]
    is_torch_function = callee.facts.name.startswith("torch.") and not callee.facts.name.startswith("torch.optim")
    for given in candidates:
        if isinstance(given, list) and given and not is_torch_function and all(map(_is_parameter_or_group, given)):
            return Optimizer(given)
    return NotImplemented


def _require_known(keywords: Iterable[str]) -> None:
    """An edit may not count on a keyword that nothing shows the callee to take."""
    run = world.current()
    run.keywords.update(keywords)
    for keyword in sorted(run.keywords.difference(run.plan.keywords)) if run.plan.tolerated is not None else ():
        raise TypeError(f"this `backward` may not take `{keyword}`")


def _is_parameter_or_group(thing: object) -> bool:
    return is_parameter(thing) or (isinstance(thing, dict) and "params" in thing)


def _listed(argument: Any) -> Any:
    """An iterator such as `net.parameters()` as a list, so that one can see what it holds."""
    finite = isinstance(argument, (type(iter([])), filter, itertools.chain, GeneratorType))
    return list(itertools.islice(argument, 4096 if _is_comprehension(argument) else world.MANY)) if finite else argument


def _is_comprehension(iterator: object) -> bool:
    return not isinstance(iterator, GeneratorType) or iterator.__name__ == "<genexpr>"


def optimizer_of(value: StandIn, *, certain: bool) -> Optimizer | None:
    """The optimizer that an unknown turns out to be. One that is only ever stepped may be a scheduler."""
    facts, run = value.facts, world.current()
    if facts.optimizer is None:
        owners = run.plan.owners or {}
        if facts.name in owners:
            networks = [run.networks.get(name) or modules.network_of(setting(name)) for name in owners[facts.name]]
            owned = [real for network in networks for real in network.parameters()]
            facts.optimizer = Optimizer(map(wrap, run.parameters if len(owners) == 1 else owned))
        elif facts.handed and (certain or "optim" in facts.name.lower()):
            run.assume(f"`{facts.name}` owns every parameter of the network that it was given")
            facts.optimizer = Optimizer([wrap(real) for module in facts.handed for real in module.parameters()])
        elif (certain or "opt" in facts.name.lower().rpartition(".")[2]) and facts.name not in run.unowned:
            run.unowned.append(facts.name)
        if facts.optimizer is not None:
            vars(value)["__wrapped_optimizer__"] = facts.optimizer.__wrapped_optimizer__
    optimizer: Optimizer | None = facts.optimizer
    return optimizer


def _as_method(callee: StandIn, owner: StandIn | None, name: str, args: Arguments, kwargs: Keywords) -> Any:
    if owner is None:
        return NotImplemented
    if name in LISTINGS[:2] or (name in LISTINGS and owner.facts.network is not None):
        world.current().listed.add(owner.facts.name)
        return modules.wrapped_member(modules.network_of(owner), name)()
    if name == "requires_grad_" and is_constant(owner):
        modules.network_of(owner)
    if name in ("requires_grad_", "load_state_dict") and owner.facts.network is not None:
        getattr(owner.facts.network, name)(*args, **kwargs)
        return owner
    if name in _GIVE_BACK_THE_OWNER:
        return owner
    if name in ("get", "pop") and args and isinstance(args[0], str):
        found = owner[args[0]]  # type: ignore[index]
        if name == "pop":
            owner.facts.members.pop(args[0], None)
        return found
    if naming.GIVES_A_PART.fullmatch(name) and is_constant(owner) and not args and not kwargs:
        return getattr(owner, name.removeprefix("get_"))
    if name in ("merge_from_file", "merge_from_list"):
        _read_settings(owner, "")
        return None
    if name in ("forward", "__call__"):
        return call(owner, args, kwargs)
    if name.rstrip("_") in saving.METHODS and owner.facts.network is None and name not in ("split", "log", "add"):
        return operations.apply(name, (owner, *args), kwargs, known_tensor=False)
    return NotImplemented


def _read_settings(node: StandIn, section: str) -> None:
    """A yacs tree holds defaults, which a file overrides as a command line does a parser's."""
    run, members = world.current(), node.facts.members
    for key, held in list(members.items()):
        if isinstance(held, (str, bool)) and run.plan.defaults:
            run.assume(world.DEFAULTS)
        elif isinstance(held, (str, bool)):
            members[key] = setting(f"{section}.{key}".lstrip("."))
        elif isinstance(held, StandIn) and held.facts.is_built and section.count(".") < world.FEW:
            _read_settings(held, f"{section}.{key}")


def _as_library_call(callee: StandIn, owner: StandIn | None, name: str, args: Arguments, kwargs: Keywords) -> Any:
    path = callee.facts.name
    if not callee.facts.imported:
        return NotImplemented
    if path.startswith("torch.nn.init."):
        return args[0] if args else None
    if path.startswith("numpy.random."):
        return draw(path)
    sources = values_in([args, kwargs])
    if path.startswith("torch."):
        module = path.rpartition(".")[0]
        computes = module in ("torch", "torch.nn.functional", "torch.autograd", "torch.linalg", "torch.special")
        if computes and name not in ("load", "save", "device", "manual_seed", "Generator", "Size", "finfo"):
            return operations.apply(name, args, kwargs)
    elif path.partition(".")[0] in _WITHOUT_GRAPHS and not all(map(is_constant, sources)):
        if name in ("isnan", "isinf", "isfinite", "any", "all"):
            return operations.apply(name, args, kwargs)
        kept = operations.from_data(args[0], detach=True) if name in _KEEP_THE_NUMBERS and args else None
        result = as_data(tensor_of(kept) if kept is not None else _function(path, sources), sources)
        result.facts.stacked = kept.facts.stacked if kept is not None else ()
        return result
    return NotImplemented


def _function(name: str, sources: list[StandIn]) -> torch.Tensor:
    return smooth.function(name, [tensor_of(source) for source in sources])


def _describe(args: Arguments, kwargs: Keywords) -> str:
    """The constant arguments, which select the function: `criterion(x, True)` is not `criterion(x, False)`."""
    given = [*args, *(kwargs[key] for key in sorted(kwargs) if key != "inplace")]
    return ", ".join(repr(item) for item in given if isinstance(item, (bool, int, float, str)) or is_constant(item))


def _as_unknown(callee: StandIn, owner: StandIn | None, name: str, args: Arguments, kwargs: Keywords) -> Any:
    run, facts = world.current(), callee.facts
    label = f"{facts.name}({_describe(args, kwargs)})"
    # What is handed the parameters to train them is no function of them.
    given = values_in([args, [kwargs[key] for key in sorted(kwargs) if not key.endswith("parameters")]])
    sources = [value for value in [*given, *values_in(owner)] if not is_constant(value)]
    network = _network_behind(callee, owner, bool(sources))
    if network is not None and (sources or facts.network is not None):
        return _with_parts(lambda part: network(*(sources or given), stand_in_function=label + part))
    if not facts.name.startswith("torch.") and not operations.is_loss(name.partition("(")[0]):
        sources = _passed_through(facts.name, sources, [*args, *kwargs.values()])
    if owner is not None and name in _SOURCES_OF_DATA:
        return draw(facts.name)
    if sources and operations.is_loss(name.partition("(")[0]):
        return _with_parts(lambda part: derived(smooth.average(_function(label + part, sources)), sources))
    if any(map(_has_graph, sources)) and _may_save_its_result(facts.name, name):
        run.saving.add(facts.name)
        return _with_parts(lambda part: derived(_function(label + part, sources).tanh(), sources))
    if sources:
        return _with_parts(lambda part: derived(_function(label + part, sources), sources))
    if run.loops and not facts.imported and not name[:1].isupper() and not hasattr(str, name):
        return draw(facts.name)
    # Two networks built by the same call are two networks.
    turn = run.count(f"call {label}")
    result = setting(label if turn == 1 or run.loops else f"{label} no. {turn}")
    result.facts.is_built = facts.imported and facts.name.rpartition(".")[2][:1].isupper()
    result.facts.handed = tuple(
        item.facts.network if isinstance(item, StandIn) else item
        for item in [*args, *kwargs.values()]
        if isinstance(item, nn.Module) or (isinstance(item, StandIn) and item.facts.network is not None)
    )
    return result


def _may_save_its_result(path: str, name: str) -> bool:
    saving = world.current().plan.saving
    return saving == "all" or (saving == "activations" and naming.SAVES_ITS_RESULT.search(name or path))


def _passed_through(callee: str, sources: list[StandIn], arguments: list[Any]) -> list[StandIn]:
    """An unknown callee may detach its arguments or the state of a module among them, or freeze that module."""
    run = world.current()
    given = [module for argument in arguments if isinstance(argument, nn.Module) for module in argument.modules()]
    state = [value for module in given for value in values_in(list(vars(module).values())) if _has_graph(value)]
    if state or any(map(_has_graph, sources)):
        run.passing[callee] = "does not detach what it is given"
    elif given and not run.loops:
        run.passing[callee] = "does not freeze what it is given"
    if callee not in run.plan.detaching:
        return sources
    for module in () if run.loops else given:
        module.requires_grad_(False)
    for value in state:
        vars(value)["__wrapped_tensor__"] = tensor_of(value).detach()
    return [wrap(tensor_of(value).detach(), value.facts.age) if _has_graph(value) else value for value in sources]


def _has_graph(value: StandIn) -> bool:
    return is_tensor(value) and tensor_of(value).grad_fn is not None


def _network_behind(callee: StandIn, owner: StandIn | None, given_data: bool) -> Any:
    run, facts = world.current(), callee.facts
    if facts.network is not None:
        return facts.network
    if owner is not None and owner.facts.network is not None and not naming.CALLEE_WITHOUT_WEIGHTS.search(facts.member):
        return owner.facts.network
    named = facts.member or facts.name
    if given_data and is_constant(callee) and not facts.imported and not naming.CALLEE_WITHOUT_WEIGHTS.search(named):
        if any(
            facts.name in owned for owned in (run.plan.weighted, run.plan.hooked, *(run.plan.owners or {}).values())
        ):
            return modules.network_of(callee)
        run.on_weightless(facts.name, is_called=True)
        run.embeddings.update({facts.name: None} if naming.EMBEDDING.search(named) else {})
        if facts.name not in run.callees and (owner is None or "net" in named.lower() or "model" in named.lower()):
            run.callees.append(facts.name)
    return None


def _with_parts(compute: Callable[[str], StandIn]) -> StandIn:
    """If the result is unpacked, each part gets a graph of its own: the source does not say that they share one."""
    result = compute("")
    run = world.current()
    if not is_tensor(result) or not tensor_of(result).requires_grad:
        return result

    def state() -> tuple[int, bool]:
        return run.counts["updates"], torch.is_grad_enabled()

    def split(position: int) -> StandIn | None:
        run.assume(JOINED_OR_NOT)
        return compute(f"[{position}]") if state() == when_called and not run.plan.joined else None

    when_called = state()
    result.facts.split = split
    return result
