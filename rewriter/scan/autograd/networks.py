"""Layers, networks whose source is unknown, parameters and optimizers."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from rewriter.scan.autograd import tensors
from rewriter.scan.evaluate.machine import Machine
from rewriter.scan.evaluate.values import (
    FALSE,
    MAYBE,
    NO,
    NONE,
    YES,
    AbstractChange,
    AbstractLayer,
    AbstractOptimizer,
    AbstractSave,
    AbstractStorage,
    AbstractValue,
    Arguments,
    Choice,
    Const,
    Guard,
    Instance,
    Items,
    Plain,
    Symbol,
    Table,
    flag,
    leaf,
    unknown,
)
from rewriter.tables import naming
from rewriter.tables.operations import INTERNAL, LAYERS, NOTHING, LayerKind

RETURN_SELF = frozenset(
    {"to", "cuda", "cpu", "train", "eval", "float", "double", "half", "apply", "type", "share_memory"}
)

_WITHOUT_PARAMETERS = frozenset({Const, Plain})
_OTHER_LAYER = LayerKind("a layer", INTERNAL, "saved")
_OTHER_FUNCTION = LayerKind("a layer", NOTHING)


def build(run: Machine, name: str, arguments: Arguments) -> AbstractValue:
    """An instance of the class `name` of `torch.nn`."""
    given = arguments.positional
    run.fuel_at_last_layer = run.fuel
    if name == "Parameter":
        wanted = arguments.get(1, "requires_grad")
        return leaf(grad=NO if isinstance(wanted, Const) and not wanted.value else YES)
    if name in ("Sequential", "ModuleList", "ParameterList"):
        source = given[0] if given and (name != "Sequential" or isinstance(given[0], Table)) else Items(list(given))
        made = Items([], arguments.exact, born=run.paths.guard, sequential=name == "Sequential")
        if isinstance(source, Table):
            made.values, made.exact = list(source.entries.values()), source.exact
        elif isinstance(source, Items):
            made.values, made.guards = list(source.values), dict(source.guards or arguments.guards or {})
            made.exact &= source.exact
        else:
            return unknown()
        return made
    if name in ("ModuleDict", "ParameterDict"):
        return given[0] if given else Table({})
    kind = LAYERS.get(name) or (_OTHER_FUNCTION if naming.WEIGHTLESS_CLASS.search(name) else _OTHER_LAYER)
    inplace = arguments.get(kind.inplace_position, "inplace") or FALSE
    layer = AbstractLayer(name, kind, run.tape.place(), None if kind.weight == "none" else leaf(), inplace)
    layer.rate = arguments.get(0, "p") if kind.operation == "dropout" else None
    layer.renormalises = bool(flag(arguments.named.get("max_norm")))
    if isinstance(layer.rate, Const) and not layer.rate.value:
        layer.kind = LAYERS["Identity"]
    return layer


def call_layer(run: Machine, layer: AbstractLayer, arguments: Arguments) -> AbstractValue:
    tape, kind, operands = run.tape, layer.kind, arguments.all()
    if not operands:
        return unknown()
    tensors.mark_tensor(run, operands[0])
    if kind.returns == "input":
        return tensors.function(run, "flatten", arguments) if layer.name.endswith("latten") else operands[0]
    if (inplace := flag(layer.inplace)) is not False:
        return tensors.in_place(run, kind.operation, operands[:1], sure=bool(inplace), built=layer.built)
    if kind.operation == "dropout":
        return tensors.dropout(run, operands[0], layer.rate)
    if layer.weight is None:
        return tape.apply(kind.operation, kind.saves, operands)
    if layer.renormalises:
        tape.write(tensors.detached(run, layer.weight), [])
    incoming = max(map(tape.needs_grad, operands))
    result = tape.apply(kind.operation, NOTHING, [*operands, layer.weight])
    if (node := result.node) is not None:
        node.holds = result.grad
        trained = layer.weight.needs_grad() == YES or (kind.weight == "saved" and incoming == YES)
        for operand in operands if kind.saves.others else operands[:1] if kind.saves.first else ():
            tape.save(node, operand, trained)
        if kind.saves.output:
            tape.save(node, result, trained)
        if kind.weight == "saved" or (kind.weight == "for-input" and incoming):
            tape.save(node, layer.weight, kind.weight == "saved" or incoming == YES)
    if kind.returns == "tensor":
        return result
    first, second, third = (tape.apply(kind.operation, NOTHING, [result]) for _ in range(3))
    if layer.name in ("LSTM", "GRU", "RNN") and first.node is not None:
        # cuDNN saves the output of each, but the CPU only an LSTM's.
        tape.save(first.node, first, layer.name == "LSTM" and first.grad == YES)
    return Items([first, second if kind.returns == "pair" else Items([second, third])])


def hooked(run: Machine, module: AbstractValue, arguments: Arguments, output: AbstractValue) -> AbstractValue:
    """A module's output once its hooks have run."""
    if (hook := run.hooks.get(module)) is not None:
        changed = run.call(hook, Arguments([module, Items(list(arguments.positional)), output]))
        return changed if run.tape.needs_grad(changed) else output
    if module in run.hooks and isinstance(output, Symbol):
        output = run.tape.view(output)
        output.sibling_of = "register_full_backward_hook"
    return output


def guess_output(run: Machine, output: Symbol, name: str) -> Symbol:
    """Note what an unknown callee's name suggests of its output. No fault that rests on this is confident."""
    if output.node is not None:
        if naming.MAY_SAVE_ITS_OUTPUT.search(name):
            run.tape.save(output.node, output, sure=False)
        owner = run.tape.frame.scope.partition(".")[0]
        output.storage.may_be_leaf = naming.EMBEDDING.search(name) or (
            naming.EMBEDDING.search(owner) and name.startswith("base")
        )
    return output


def call_sequence(run: Machine, layers: Items, value: AbstractValue) -> AbstractValue:
    at, before, guards = run.tape.at, run.paths.guard, dict(layers.guards or {})
    present = run.paths.whether([0, *guards.values()])
    for position, layer in enumerate(list(layers.values)):
        run.tape.at = at
        truth = present[guards.get(position, 0)]
        call = partial(run.call, layer, Arguments([value]))
        if truth.false is None:
            value = call()
        else:
            value = run.paths.fork([(truth.true, call), (truth.false, partial(run.paths.narrow, value))]) or value
            run.paths.guard = before
    return value


def weights_of(owner: Symbol | Instance) -> AbstractStorage:
    """The one leaf that stands for the parameters that the source does not show."""
    if owner.weights is None:
        name = owner.name if isinstance(owner, Symbol) else ""
        owner.weights = AbstractStorage(tensor=True, leaf=True, grad=YES, name=name, presumed=True)
    return owner.weights


def call_unknown(run: Machine, callee: Symbol, arguments: Arguments, *, as_method: bool = False) -> AbstractValue:
    """A call to something whose source is unknown. Its name and its owner say whether it is a network."""
    name = callee.name or run.subject().rpartition(".")[2]
    parent = callee.parent
    operands = arguments.all()
    if naming.CUTS_THE_GRAPH.search(name):
        cut = unknown()
        cut.detached = True
        return cut
    if callee.node is not None and as_method:
        operands.append(callee)
    if name in ("relu", "sigmoid", "tanh", "softmax"):
        return tensors.function(run, name, arguments)
    if callee.weights is None and naming.LOSS.search(name):
        return run.tape.apply("the loss", INTERNAL, operands, tensor=False)
    in_network = parent is not None and (parent.cls.network if isinstance(parent, Instance) else bool(parent.weights))
    named = bool(naming.NETWORK_OR_LAYER.search(name)) or (
        as_method and isinstance(parent, Symbol) and bool(naming.NETWORK_OR_LAYER.search(parent.name))
    )
    # While a network is being built, `norm_layer(width)` makes a layer; it does not run one.
    fed = any(symbol.storage.tensor or not run.building for part in operands for _, symbol in run.tape.symbols(part))
    is_factory = naming.FACTORY.search(name) or naming.FACTORY.search(run.subject().rpartition(".")[2])
    if not (fed or (named and not arguments.exact and not run.building)) or (
        is_factory and callee.weights is None and not _given_graph(run, operands)
    ):
        return unknown()
    if callee.weights is not None or ((named or in_network) and not naming.WEIGHTLESS.search(name)):
        network = parent if as_method and name == "forward" and parent else callee
        return guess_output(run, call_opaque(run, network, operands, name), name)
    result = run.tape.apply("a call", NOTHING, operands, tensor=False)
    if result.node is not None and as_method and not in_network and callee.node is None:
        result.node.sure = False
        result.grad = MAYBE
    return guess_output(run, result, name)


def call_library(run: Machine, name: str, arguments: Arguments) -> Symbol:
    """A function of another package. What it makes from a graph, or with a network, may keep a graph."""
    operands = arguments.all()
    given = [part for part in operands if is_network(part)]
    if naming.CUTS_THE_GRAPH.search(name) or naming.FACTORY.search(name) or run.building:
        return unknown()
    if given:
        result = call_opaque(run, given[0], [], name)
    elif any(symbol.node and symbol.grad == YES for part in operands for _, symbol in run.tape.symbols(part)):
        result = run.tape.apply(name, NOTHING, operands, tensor=False)
    else:
        return unknown()
    if result.node is not None:
        result.node.sure, result.grad = False, MAYBE
        run.tape.save(result.node, result, sure=False)
    return result


def is_network(value: AbstractValue) -> bool:
    return value.sequential if isinstance(value, Items) else isinstance(value, Instance) and value.cls.network


def _given_graph(run: Machine, operands: list[AbstractValue]) -> bool:
    return any(run.tape.needs_grad(operand) == YES for operand in operands)


def call_opaque(run: Machine, network: AbstractValue, operands: list[AbstractValue], name: str) -> Symbol:
    """The forward of a network that is not followed: it saves its weights, and probably its input."""
    tape = run.tape
    if not tape.recording:
        return unknown()
    owned = [weights_of(network)] if isinstance(network, Symbol) else list(leaves(network))
    above = network.parent if isinstance(network, Symbol) else None
    while above is not None:
        if above.weights is not None:
            owned.append(above.weights)
        above = above.parent if isinstance(above, Symbol) else None
    level = max([min((storage.grad for storage in owned[-2:]), default=NO), *map(tape.needs_grad, operands)])
    if not level:
        return unknown()
    node = tape.node(f"`{name}`", operands)
    node.holds = level
    node.leaves += [storage for storage in owned if storage.grad]
    node.saves += [AbstractSave(storage, len(storage.changes), 0, level == YES) for storage in owned]
    for operand in operands[:1]:
        if not isinstance(operand, Items):
            tape.save(node, operand, level == YES and bool(naming.SAVES_ITS_INPUT.search(name)))
    return Symbol(AbstractStorage(), level, node)


def leaves(network: AbstractValue) -> Iterator[AbstractStorage]:
    """The parameters of a network."""
    seen, pending = set(), [network]
    while pending:
        value = pending.pop()
        if type(value) in _WITHOUT_PARAMETERS or value in seen:
            continue
        seen.add(value)
        if type(value) is AbstractLayer:
            if value.weight is not None:
                yield value.weight.storage
        elif type(value) is Symbol:
            if value.storage.leaf:
                yield from value.members or (value.storage,)
            elif not value.storage.tensor and (value.node is None or value is network):
                yield weights_of(value)
                parts = reversed((value.attributes or {}).values())
                pending += [part for part in parts if isinstance(part, Symbol) and part.weights]
        elif type(value) is Instance and (value.cls.network or value is network):
            yield weights_of(value)
            pending += [*([value.base] if value.base else []), *reversed(value.attributes.values())]
        else:
            pending += reversed(_contents(value))


def _layers(value: AbstractValue, seen: set[AbstractValue]) -> Iterator[AbstractLayer]:
    if value not in seen:
        seen.add(value)
        if isinstance(value, AbstractLayer) and value.weight is not None:
            yield value
        for part in value.attributes.values() if isinstance(value, Instance) else _contents(value):
            yield from _layers(part, seen)


def _contents(value: AbstractValue) -> list[AbstractValue]:
    if isinstance(value, Items):
        return value.values
    if isinstance(value, Table):
        return list(value.entries.values())
    return [option for _, option in value.options] if isinstance(value, Choice) else []


def network_method(run: Machine, network: AbstractValue, name: str, arguments: Arguments) -> AbstractValue | None:
    """A method that every `nn.Module` has; None for any other."""
    if name == "apply" and arguments.positional and not isinstance(network, Symbol):
        at = run.tape.at
        for layer in {layer.name: layer for layer in _layers(network, set())}.values():
            run.tape.at = at
            run.call(arguments.positional[0], Arguments([layer]))
    if name in ("register_forward_hook", "register_full_backward_hook") and arguments.positional:
        run.hooks[network] = arguments.positional[0] if "forward" in name else None
        return unknown()
    if name in RETURN_SELF:
        return network
    if name == "modules" and (layers := list(_layers(network, set()))):
        return Items(list(layers), exact=False)
    if name in ("parameters", "named_parameters"):
        members = tuple(leaves(network))
        every = leaf(grad=max((storage.grad for storage in members if not storage.presumed), default=-1))
        if every.storage.grad < 0:
            every.storage.grad = min((storage.grad for storage in members), default=NO)
            every.storage.presumed = True
        every.members = members
        return Items([every if name == "parameters" else Items([Plain(), every])], exact=False)
    if name == "requires_grad_":
        wanted = flag(arguments.get(0, "requires_grad") or Const(True))
        for storage in leaves(network):
            storage.grad = MAYBE if wanted is None else YES if wanted else NO
        return network
    if name == "zero_grad":
        _zero_grad(list(leaves(network)), arguments)
        return NONE
    if name == "load_state_dict":
        change = AbstractChange(run.tape.place(), run.paths.guard, run.tape.tick())
        for storage in leaves(network):
            storage.changes.append(change)
    if name in ("state_dict", "load_state_dict", "modules", "named_modules", "buffers", "named_children"):
        return unknown()
    return None


def _zero_grad(owned: list[AbstractStorage], arguments: Arguments) -> None:
    if flag(arguments.get(0, "set_to_none") or Const(True)):
        for storage in owned:
            storage.has_grad = False


def parameters_in(run: Machine, value: AbstractValue) -> AbstractOptimizer:
    """The leaves in an optimizer's `params`, and whether that is exactly what it owns."""
    found = AbstractOptimizer([], exact=True)

    def visit(part: AbstractValue, guard: Guard, depth: int) -> None:
        if isinstance(part, Symbol):
            if part.storage.leaf:
                found.leaves += part.members or (part.storage,)
            # A condition on the element of `parameters()` picks some of them, and which is not known.
            found.exact &= part.storage.leaf and not (part.members and guard & ~run.paths.guard)
        elif isinstance(part, Table):
            visit(part.entries.get("params", NONE), guard, depth - 1)
        elif depth > 0:
            guards = (part.guards if isinstance(part, Items) else None) or {}
            for position, item in enumerate(_contents(part)):
                visit(item, guard | guards.get(position, 0), depth - 1)

    visit(value, 0, 6)
    found.exact &= bool(found.leaves)
    return found


def optimizer_method(run: Machine, optimizer: AbstractOptimizer, name: str, arguments: Arguments) -> AbstractValue:
    if name == "step":
        closure = arguments.get(0, "closure")
        at = run.tape.at
        loss = run.call(closure, Arguments([])) if closure is not None else NONE
        run.tape.at = at
        known = optimizer.leaves and (optimizer.exact or not run.tape.pending.isdisjoint(optimizer.leaves))
        run.tape.step(optimizer.leaves if known else run.tape.pending, exact=optimizer.exact)
        return loss
    if name == "zero_grad" and optimizer.exact:
        _zero_grad(optimizer.leaves, arguments)
    elif name == "add_param_group" and arguments.positional:
        optimizer.leaves += parameters_in(run, arguments.positional[0]).leaves
    return unknown()


def backward(run: Machine, loss: AbstractValue, arguments: Arguments, *, accumulates: bool = True) -> AbstractValue:
    retain = arguments.get(1, "retain_graph") or arguments.named.get("retain_variables")
    keeps = flag(retain) is not False or flag(arguments.named.get("create_graph")) is not False
    # A parameter's default says little here: callers that need the graph again pass True.
    keeps |= not arguments.exact or not isinstance(retain, Const | None)
    inputs = arguments.named.get("inputs")
    wanted = None if inputs is None else frozenset(parameters_in(run, inputs).leaves)
    run.tape.backward(loss, retain=keeps, inputs=wanted, accumulates=accumulates)
    return NONE
