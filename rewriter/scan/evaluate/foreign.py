"""Calls to builtins, torch and other libraries."""

from __future__ import annotations

import sys
from collections.abc import Callable

from rewriter.scan.autograd import networks, tensors
from rewriter.scan.evaluate import conditions, containers
from rewriter.scan.evaluate.machine import Machine
from rewriter.scan.evaluate.values import (
    FALSE,
    NO,
    NONE,
    TRUE,
    YES,
    AbstractLayer,
    AbstractStorage,
    AbstractValue,
    Arguments,
    Class,
    Const,
    Foreign,
    Instance,
    Items,
    Partial,
    Plain,
    Symbol,
    Table,
    constant_tensor,
    flag,
    leaf,
    unknown,
)
from rewriter.tables import naming
from rewriter.tables.operations import INTERNAL, NOTHING

MOST_TURNS_UNROLLED = 4

_WRAPPERS = frozenset(
    {"DataParallel", "DistributedDataParallel", "compile", "script", "weight_norm", "spectral_norm", "tqdm"}
    | {"convert_sync_batchnorm", "progress_bar", "track", "iter", "cycle", "sorted", "scale_loss"}
)
_DIFFERENTIABLE_PACKAGES = frozenset({"einops", "torchvision", "torch_scatter", "torch_geometric", "kornia", "dgl"})
_PLAIN_BUILTINS = frozenset(
    {"int", "float", "str", "bool", "round", "repr", "format", "print", "id", "hash", "any", "all", "divmod", "slice"}
)


def call(run: Machine, dotted: str, arguments: Arguments) -> AbstractValue:
    package, _, _ = dotted.partition(".")
    name = dotted.rpartition(".")[2]
    first = arguments.positional[0] if arguments.positional else None
    if name in _WRAPPERS and (wrapped := first or arguments.named.get("module")) is not None:
        return wrapped
    if package == "torch":
        return _torch(run, dotted, name, arguments)
    if package == "builtins" and name in _PLAIN_BUILTINS:
        return Plain()
    if (handler := _HANDLERS.get(dotted)) is not None:
        return handler(run, arguments)
    if package == "numpy":
        # An array that indexes a tensor is saved like a tensor, and `+=` writes to it.
        return constant_tensor() if name in ("array", "arange", "zeros", "ones") else unknown()
    if package in _DIFFERENTIABLE_PACKAGES and name.islower() and run.tape.needs_grad(first or NONE) == YES:
        return run.tape.apply(name, NOTHING, arguments.positional, tensor=package == "einops")
    if package == "math":
        return Plain()
    if name == "initialize" and "amp" in dotted:
        return Items(arguments.positional[:2])
    if naming.OPTIMIZER_CLASS.search(name) and (params := arguments.get(0, "params")) is not None:
        return networks.parameters_in(run, params)
    return unknown() if package in sys.stdlib_module_names else networks.call_library(run, name, arguments)


def _torch(run: Machine, dotted: str, name: str, arguments: Arguments) -> AbstractValue:
    tape = run.tape
    first = arguments.positional[0] if arguments.positional else NONE
    if ".optim." in dotted:
        if "lr_scheduler" in dotted or "swa_utils" in dotted:
            return unknown("scheduler")
        return networks.parameters_in(run, arguments.get(0, "params") or NONE)
    if ".init." in dotted:
        if isinstance(first, Symbol) and name.endswith("_"):
            tape.write(tensors.detached(run, first), [])
        return first
    if ".distributions." in dotted:
        return tensors.distribution(run, name, arguments)
    if dotted.startswith("torch.nn.") and name[:1].isupper():
        return networks.build(run, name, arguments)
    if name == "Variable":
        if flag(arguments.named.get("requires_grad")):
            return leaf()
        tensors.mark_tensor(run, first)
        return first
    if name in ("from_numpy", "as_tensor"):
        return first if isinstance(first, Symbol) and first.needs_grad() == YES else constant_tensor()
    if name == "backward":
        return networks.backward(run, first, Arguments(arguments.positional[1:], arguments.named, arguments.exact))
    if name == "grad":
        outputs = arguments.get(0, "outputs") or NONE
        if flag(arguments.get(4, "create_graph")) is not False:
            return tape.apply("grad", NOTHING, [outputs], tensor=False)
        named = {
            "inputs": arguments.get(1, "inputs") or NONE,
            "retain_graph": arguments.get(3, "retain_graph") or FALSE,
        }
        networks.backward(run, outputs, Arguments([], named, arguments.exact), accumulates=False)
        return unknown()
    if name == "TensorDataset" and max(map(tape.needs_grad, arguments.positional), default=NO) == YES:
        rows = [[tape.apply("a batch", NOTHING, [column]) for column in arguments.positional] for _ in range(2)]
        return Items([Items(list(row)) for row in rows], exact=False)
    if name == "DataLoader" and isinstance(first, Items) and tape.needs_grad(first) == YES:
        return first
    if name == "checkpoint":
        return run.call(first, Arguments(arguments.positional[1:]))
    if name == "set_grad_enabled":
        tape.recording = flag(first) is not False
        return TRUE if isinstance(first, Const) else NONE
    if name == "is_grad_enabled":
        return Const(tape.recording)
    if name in ("is_scripting", "is_tracing", "_is_tracing", "is_in_onnx_export", "is_compiling"):
        return FALSE
    if name == "is_tensor":
        return conditions.is_instance(run, first, Foreign("torch.Tensor"))
    if name == "is_available":
        return run.remember(dotted)
    space = dotted.removesuffix(name)
    if space in ("torch.sparse.", "torch.nn.utils.rnn."):
        return tape.apply(name, NOTHING, arguments.all(), tensor=False)
    if space in ("torch.", "torch.nn.functional.", "torch.linalg.", "torch.special.", "torch.fft.", "torch.cuda."):
        if name in ("device", "Size", "finfo", "manual_seed", "save") or name.startswith(("is_", "get_", "_")):
            return Plain()
        return unknown() if name == "load" else tensors.function(run, name, arguments)
    return unknown()


def _first(arguments: Arguments) -> AbstractValue:
    return arguments.positional[0] if arguments.positional else Items([])


def _range(run: Machine, arguments: Arguments) -> AbstractValue:
    numbers = [bound.value for bound in arguments.positional if isinstance(bound, Const)]
    whole = [number for number in numbers if isinstance(number, int)]
    if 0 < len(whole) == len(arguments.positional) <= 3 and whole[2:] != [0]:
        turns = range(*whole)[: MOST_TURNS_UNROLLED + 1]
        if len(turns) <= MOST_TURNS_UNROLLED:
            return Items([Const(turn) for turn in turns])
    start = containers.key_of(arguments.positional[0]) if len(arguments.positional) > 1 else 0
    return Items([Plain(0, start), Plain(1, start, last=True)], exact=False)


def _enumerate(run: Machine, arguments: Arguments) -> AbstractValue:
    source = containers.sequence(run, _first(arguments))
    start = containers.key_of(arguments.get(1, "start") or Const(0))
    # A single item may stand for many, unless it is all that a repeated loop has built.
    is_whole = len(source.values) > 1 or all(isinstance(value, (AbstractLayer, Instance)) for value in source.values)
    last = len(source.values) - 1 if is_whole else None
    known = source.exact and not source.guards and isinstance(start, int)
    pairs: list[AbstractValue] = [
        Items([Const(at + start) if known and isinstance(start, int) else Plain(at, start, at == last), value])
        for at, value in enumerate(source.values)
    ]
    return Items(pairs, source.exact, source.guards)


def _zip(run: Machine, arguments: Arguments) -> AbstractValue:
    sources = [containers.sequence(run, source) for source in arguments.positional]
    if not sources or not all(source.values for source in sources):
        return unknown()
    rows: list[AbstractValue] = [Items(list(row)) for row in zip(*(source.values for source in sources), strict=False)]
    guards = {at: guard for source in sources for at, guard in (source.guards or {}).items()}
    # Transposing a sample with `zip(*rows)` gives every column, each of them a sample.
    for row in rows:
        assert isinstance(row, Items)
        row.exact = arguments.exact
    return Items(rows, all(source.exact for source in sources), guards)


def _length(run: Machine, arguments: Arguments) -> AbstractValue:
    source = _first(arguments)
    if isinstance(source, Items):
        # An empty list is often filled by code that this walk has not run.
        return Const(len(source.values)) if source.exact and source.values and not source.guards else Plain()
    return run.remember(("len", source)) if isinstance(source, Symbol) and source.storage.tensor else Plain()


def _dictionary(run: Machine, arguments: Arguments) -> AbstractValue:
    made = Table({}, arguments.exact)
    for source in arguments.positional:
        if not isinstance(source, (Table, Items)):
            return unknown()
        containers.update(run, made, source)
    made.entries.update(arguments.named.items())
    return made


def _list(run: Machine, arguments: Arguments) -> AbstractValue:
    source = _first(arguments)
    return source if isinstance(source, Plain) else run.each(source, lambda option: containers.fresh(run, option))


def _map(run: Machine, arguments: Arguments) -> AbstractValue:
    if len(arguments.positional) != 2:
        return unknown()
    source = containers.sequence(run, arguments.positional[1])
    return Items([run.call(_first(arguments), Arguments([value])) for value in source.values], source.exact)


def _reduce(run: Machine, arguments: Arguments) -> AbstractValue:
    found = [symbol for value in arguments.positional for _, symbol in run.tape.symbols(value)]
    if not any(symbol.storage.tensor or symbol.node for symbol in found):
        return Plain()
    return run.tape.apply("sum", NOTHING, arguments.positional, tensor=any(symbol.storage.tensor for symbol in found))


def _minimum(run: Machine, arguments: Arguments) -> AbstractValue:
    """Its arguments are nearly always counts, of which zero is the least."""
    zeros = [value for value in arguments.positional if isinstance(value, Const) and value.value == 0]
    return zeros[0] if zeros else _reduce(run, arguments)


def _getattr(run: Machine, arguments: Arguments) -> AbstractValue:
    name = arguments.get(1, "name")
    if isinstance(_first(arguments), Foreign) and isinstance(name, (Plain, Symbol)):
        name = name.default
    if isinstance(name, Const) and isinstance(name.value, str):
        return run.attribute(_first(arguments), name.value)
    return unknown()


def _setattr(run: Machine, arguments: Arguments) -> AbstractValue:
    if len(arguments.positional) == 3:
        owner, name, value = arguments.positional
        run.set_attribute(owner, str(name.value) if isinstance(name, Const) else f"<{run.tape.tick()}>", value)
    return NONE


def _hasattr(run: Machine, arguments: Arguments) -> AbstractValue:
    owner, name = _first(arguments), containers.key_of(arguments.get(1, "name") or NONE)
    if isinstance(owner, Instance) and name in owner.attributes:
        return Const(True)
    return run.remember(("hasattr", owner, name))


def _type(run: Machine, arguments: Arguments) -> AbstractValue:
    value = _first(arguments)
    if isinstance(value, AbstractLayer):
        return Foreign(f"torch.nn.{value.name}")
    if isinstance(value, Symbol) and value.storage.tensor:
        return Foreign("torch.Tensor")
    return value.cls if isinstance(value, Instance) else run.remember(("type", value), unknown)


def _deepcopy(run: Machine, arguments: Arguments) -> AbstractValue:
    original = _first(arguments)
    if isinstance(original, AbstractLayer):
        return AbstractLayer(original.name, original.kind, original.built, original.weight and leaf(), original.inplace)
    copy = unknown()
    if isinstance(original, Instance) and original.cls.network:
        networks.weights_of(copy)
    return copy


def _partial(run: Machine, arguments: Arguments) -> AbstractValue:
    return Partial(_first(arguments), Arguments(arguments.positional[1:], arguments.named, arguments.exact))


def _record(run: Machine, arguments: Arguments) -> AbstractValue:
    """`namedtuple`: a maker of sequences whose items have names too."""
    fields = arguments.get(1, "field_names") or NONE
    if isinstance(fields, Const):
        names = str(fields.value).replace(",", " ").split()
    else:
        names = [str(containers.key_of(part)) for part in containers.sequence(run, fields).values]
    return Partial(Foreign("collections.namedtuple.instance"), Arguments([Const(tuple(names))]))


def _record_instance(run: Machine, arguments: Arguments) -> AbstractValue:
    names = containers.key_of(_first(arguments))
    assert isinstance(names, tuple)
    return Items([arguments.get(at + 1, name) or unknown() for at, name in enumerate(names)], fields=names)


def apply_function(run: Machine, function: Class, arguments: Arguments) -> AbstractValue:
    """A custom `autograd.Function`, whose forward runs without a graph."""
    result = run.tape.apply(function.node.name, INTERNAL, arguments.all())
    result.storage = AbstractStorage()
    return result


_HANDLERS: dict[str, Callable[[Machine, Arguments], AbstractValue]] = {
    "builtins.range": _range,
    "tqdm.trange": _range,
    "itertools.count": lambda run, _: _range(run, Arguments([Plain()])),
    "builtins.enumerate": _enumerate,
    "builtins.zip": _zip,
    "builtins.len": _length,
    "builtins.list": _list,
    "builtins.tuple": _list,
    "collections.deque": _list,
    "builtins.reversed": lambda run, given: containers.cut(
        containers.sequence(run, _first(given)), [NONE, NONE, Const(-1)]
    ),
    "builtins.filter": lambda run, given: given.get(1, "iterable") or unknown(),
    "random.sample": _list,
    "random.choices": _list,
    "random.choice": lambda run, given: containers.subscript(run, _first(given), Plain()),
    "itertools.chain": lambda run, given: containers.fresh(run, *given.positional),
    "builtins.next": lambda run, given: containers.element(run, _first(given)),
    "builtins.dict": _dictionary,
    "collections.OrderedDict": _dictionary,
    "collections.defaultdict": lambda run, given: Table({}, exact=False, factory=given.get(0, "")),
    "builtins.map": _map,
    "builtins.sum": _reduce,
    "builtins.abs": _reduce,
    "builtins.min": _minimum,
    "builtins.max": _reduce,
    "builtins.getattr": _getattr,
    "builtins.setattr": _setattr,
    "builtins.hasattr": _hasattr,
    "builtins.isinstance": lambda run, given: conditions.is_instance(run, _first(given), given.get(1, "") or NONE),
    "builtins.type": _type,
    "copy.deepcopy": _deepcopy,
    "functools.partial": _partial,
    "collections.namedtuple": _record,
    "collections.namedtuple.instance": _record_instance,
}
