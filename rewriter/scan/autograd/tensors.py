"""What tensor methods, operators, indexing and torch's functions do to the graph."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from rewriter.scan.evaluate.machine import Machine
from rewriter.scan.evaluate.values import (
    MAYBE,
    NO,
    NONE,
    YES,
    AbstractStorage,
    AbstractValue,
    Arguments,
    Choice,
    Const,
    Foreign,
    Items,
    Plain,
    Spot,
    Symbol,
    constant_tensor,
    flag,
    leaf,
    options,
)
from rewriter.tables import naming
from rewriter.tables import operations as table
from rewriter.tables.operations import INTERNAL, NOTHING, OPERATIONS, OTHERS, Saves

OPERATORS: dict[type[ast.operator], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
}
_SAVES = OPERATIONS | table.RARER_OPERATIONS
_CASTS = frozenset({"to", "cuda", "cpu", "float", "type", "type_as"})
_ALIASING = table.VIEWS | table.STRIDED_VIEWS | table.VIEWS_IF_CONTIGUOUS | table.SIBLING_VIEWS | _CASTS
_NOT_WRITES = frozenset({"requires_grad_", "detach_", "share_memory_", "rename_"})
_METHODS = (
    OPERATIONS.keys() | _ALIASING | table.WITHOUT_GRADIENT | table.FACTORIES | table.PLAIN_RESULTS | {"max", "min"}
) - {"linear", "embedding", "dropout", "normal", "tensor", "layer_norm", "batch_norm", "group_norm"}
# Lists, strings, arrays and networks have these methods too, so they do not show that a value is a tensor.
_NOT_ONLY_TENSORS = frozenset({"to", "cuda", "cpu", "float", "half", "double", "type", "split", "sort", "log", "add"})
_OF_A_TRAINING_AID = frozenset({"unscale_", "clip_grad_norm_", "clip_grad_value_"})  # a scaler, an accelerator


def is_method(name: str) -> bool:
    if name in _OF_A_TRAINING_AID:
        return False
    return name in _METHODS or name in _NOT_WRITES or name == "numpy" or _writes(name)


def _writes(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and name not in _NOT_WRITES


def mark_tensor(run: Machine, value: AbstractValue) -> None:
    for _, symbol in run.tape.symbols(value, depth=0):
        symbol.storage.tensor = True


def _is_tensor(run: Machine, value: AbstractValue) -> bool:
    if type(value) is Symbol:
        return value.storage.tensor
    return type(value) is Choice and any(symbol.storage.tensor for _, symbol in run.tape.symbols(value, depth=0))


def _map(run: Machine, value: AbstractValue, action: Callable[[Symbol], AbstractValue]) -> AbstractValue:
    if isinstance(value, Symbol):
        return action(value)
    found = [(guard, action(symbol)) for guard, symbol in run.tape.symbols(value, depth=0)]
    return run.paths.choose(found) if found else constant_tensor()


def method(run: Machine, receiver: AbstractValue, name: str, arguments: Arguments) -> AbstractValue:
    if name in table.PLAIN_RESULTS:
        return Plain()
    if name not in _NOT_ONLY_TENSORS and name != "requires_grad_":
        mark_tensor(run, receiver)
    return _operate(run, name, arguments.after(receiver), as_method=True)


def function(run: Machine, name: str, arguments: Arguments) -> AbstractValue:
    """A function of `torch`, `torch.nn.functional` or the like, by its last name."""
    if name in table.PLAIN_RESULTS or not (arguments.positional or arguments.named):
        return constant_tensor() if name in table.FACTORIES else Plain()
    if name in OPERATIONS and name not in ("pow", "where", "mul", "div", "add", "sub"):
        mark_tensor(run, arguments.all()[0])
    result = _operate(run, name, arguments, as_method=False)
    if (out := arguments.named.get("out")) is not None:
        run.tape.write(out, [result])
        return out
    return result


def _operate(run: Machine, name: str, arguments: Arguments, *, as_method: bool) -> AbstractValue:
    tape = run.tape
    operands = arguments.all()
    first = operands[0]
    if name in table.FACTORIES:
        wanted = flag(arguments.named.get("requires_grad"))
        return constant_tensor() if wanted is False else leaf(grad=YES if wanted else MAYBE)
    if name in table.WITHOUT_GRADIENT:
        return constant_tensor()
    if name in _ALIASING or name == "numpy":
        return _map(run, first, lambda symbol: _alias(run, symbol, name, operands[1:]))
    if name in _NOT_WRITES:
        for _, symbol in tape.symbols(first, depth=0):
            if name == "requires_grad_":
                set_requires_grad(run, symbol, flag(operands[1]) if len(operands) > 1 else True)
            elif name == "detach_":
                symbol.node = symbol.storage.node = None
                symbol.grad = symbol.storage.grad = NO
        return first
    if _writes(name):
        return in_place(run, name[:-1], operands)
    if name.startswith("dropout") and flag(arguments.get(3, "inplace")) is False:
        return dropout(run, first, arguments.get(1, "p"))
    if name in table.INPLACE_POSITION:
        wanted = flag(arguments.get(table.INPLACE_POSITION[name], "inplace"))
        if wanted is not False:
            return in_place(run, name, [first], sure=bool(wanted))
    if name in ("max", "min"):
        return _extremum(run, name, arguments)
    if name in ("sort", "topk"):
        return Items([tape.apply(name, INTERNAL, [first]), constant_tensor()])
    if name == "where" and as_method:
        operands = [*operands[1:2], first, *operands[2:]]
    if name == "einsum":
        operands = [item for operand in operands[1:] for item in _spread(operand)]
    return _apply(run, name, operands, tensor=not as_method or _is_tensor(run, first))


def dropout(run: Machine, value: AbstractValue, rate: AbstractValue | None) -> AbstractValue:
    """At rate 0 it gives back the very tensor."""
    if rate is not None and flag(rate) is False:
        return value
    result = run.tape.apply("dropout", INTERNAL, [value])
    result.storage.twin = None if isinstance(rate, Const | None) else value
    return result


def _spread(value: AbstractValue) -> list[AbstractValue]:
    return value.values if isinstance(value, Items) else [value]


def _apply(run: Machine, name: str, operands: Sequence[AbstractValue], *, tensor: bool) -> Symbol:
    tape = run.tape
    saves = _SAVES.get(name, NOTHING)
    if name == "div" and len(operands) > 1 and tape.needs_grad(operands[1]) < YES:
        saves = OTHERS
    result = tape.apply(name, saves, operands, tensor=tensor)
    if result.node is not None and name not in _SAVES:
        result.node.holds = MAYBE
    return result


def _extremum(run: Machine, name: str, arguments: Arguments) -> AbstractValue:
    operands = arguments.all()
    if len(operands) == 1:
        return run.tape.apply(name, table.FIRST_AND_OUTPUT, operands)
    if "dim" not in arguments.named and (_is_tensor(run, operands[1]) or run.tape.needs_grad(operands[1]) == YES):
        return run.tape.apply(name, table.ALL, operands)
    if "dim" in arguments.named or isinstance(operands[1], Const):
        return Items([run.tape.apply(name, INTERNAL, operands[:1]), constant_tensor()])
    return run.tape.apply(name, INTERNAL, operands)


def _alias(run: Machine, base: Symbol, name: str, others: list[AbstractValue]) -> AbstractValue:
    tape = run.tape
    if name in ("detach", "numpy"):
        return detached(run, base, untracked=name == "numpy")
    if name in _CASTS:
        moves = name == "cuda" or (name == "to" and not any(isinstance(other, Foreign) for other in others))
        if not base.storage.tensor or (moves and not base.storage.leaf):
            return base
        return tape.view(base, loose=True) if base.needs_grad() else constant_tensor()
    if name in table.SIBLING_VIEWS:
        count = others[0].value if name == "chunk" and others and isinstance(others[0], Const) else None
        exact = isinstance(count, int) and 0 < count < 9
        views = [tape.view(base, strided=True) for _ in range(count if isinstance(count, int) and exact else 2)]
        for view in views:
            view.sibling_of = name
        return Items(list(views), exact)
    if name in table.VIEWS_IF_CONTIGUOUS and base.strided:
        return tape.apply(name, NOTHING, [base])
    return tape.view(base, strided=name in table.STRIDED_VIEWS)


def detached(run: Machine, base: Symbol, *, untracked: bool = False) -> Symbol:
    view = run.tape.view(base)
    view.detached, view.grad, view.node, view.sibling_of = True, NO, None, ""
    view.untracked |= untracked
    return view


def set_requires_grad(run: Machine, symbol: Symbol, wanted: bool | None) -> None:
    # Under a condition, as in `if "head" not in name`, only some of the parameters may be meant.
    loops = run.tape.loops
    partly = bool(symbol.members and loops) and run.paths.guard != loops[-1].guard
    level = MAYBE if wanted is None or partly else YES if wanted else NO
    if not wanted and not symbol.storage.leaf:
        symbol.storage.presumed = False
    if symbol.storage.leaf and not symbol.detached:
        for storage in (symbol.storage, *symbol.members):
            storage.grad = level
    elif symbol.weights is not None or not (wanted or symbol.storage.tensor):
        symbol.weights = symbol.weights or AbstractStorage(tensor=True, leaf=True, presumed=True)
        symbol.weights.grad = level
    elif wanted and symbol.needs_grad() < YES:
        symbol.storage = AbstractStorage(tensor=True, leaf=True, grad=YES)
        symbol.detached = symbol.untracked = symbol.loose = False
        symbol.node = None


def in_place(
    run: Machine, name: str, operands: Sequence[AbstractValue], *, sure: bool = True, built: Spot | None = None
) -> AbstractValue:
    """The operation `name`, done in the memory of its first operand."""
    tape = run.tape
    target, sources = operands[0], list(operands[1:])
    saves = _SAVES.get(name, NOTHING)
    if sources and (saves.crosswise or saves.others):
        # Torch keeps a copy of the old target if it needs one, but saves the other operands as they are.
        sources = [tape.apply(name, OTHERS, [target, *sources])]
    tape.write(target, sources, sure=sure, built=built)
    if saves.output or name in table.SAVE_OUTPUT_IN_PLACE:
        for guard, symbol in tape.symbols(target, depth=0):
            if tape.recording and (level := symbol.needs_grad()) and not symbol.storage.leaf:
                node = tape.node(name, (), guard)
                tape.save(node, symbol, sure and level == YES)
                tape.attach(symbol, node, level)
    return target


def arithmetic(run: Machine, operator: ast.operator, left: AbstractValue, right: AbstractValue) -> AbstractValue:
    tensor = _is_tensor(run, left) or _is_tensor(run, right)
    name = OPERATORS.get(type(operator))
    if name is None:
        return Symbol(AbstractStorage(tensor))
    return _apply(run, name, [left, right], tensor=tensor)


def _index_tensors(run: Machine, index: AbstractValue) -> list[AbstractValue] | None:
    """The tensors that select elements, or None if the index is all numbers and slices and so gives a view."""
    found: list[AbstractValue] = []
    copies = False
    for part in _spread(index):
        for _, option in options(part):
            if isinstance(option, Items):
                copies = True
            elif isinstance(option, Symbol) and (
                option.storage.tensor or not option.name or naming.INDEX_TENSOR.search(option.name)
            ):
                copies = True
                found.append(part)
    return found if copies else None


def select(run: Machine, base: Symbol, index: AbstractValue) -> AbstractValue:
    selectors = _index_tensors(run, index)
    if selectors is None:
        return run.tape.view(base, strided=isinstance(index, Items))
    result = run.tape.apply("indexing", NOTHING, [base], tensor=base.storage.tensor)
    if result.node is not None:
        for selector in selectors:
            run.tape.save(result.node, selector, result.grad == YES)
    return result


def assign_item(run: Machine, base: Symbol, index: AbstractValue, value: AbstractValue) -> None:
    if isinstance(index, Items):
        base.storage.tensor = True
    if not base.storage.tensor and run.tape.needs_grad(value):
        # It may be a list or a dictionary, whose other items do not depend on this one.
        run.tape.write(base, [])
        return
    selected = select(run, base, index) if _index_tensors(run, index) else NONE
    run.tape.write(base, [value, selected])


def distribution(run: Machine, name: str, arguments: Arguments) -> Symbol:
    made = run.tape.apply(name, INTERNAL if "logits" in arguments.named else NOTHING, arguments.all(), tensor=False)
    made.name = name
    return made


def distribution_method(run: Machine, receiver: AbstractValue, name: str, arguments: Arguments) -> AbstractValue | None:
    if name in ("sample", "sample_n"):
        return constant_tensor()
    if name not in ("log_prob", "rsample", "entropy"):
        return None
    discrete = isinstance(receiver, Symbol) and receiver.name == "Categorical"
    saves = Saves(others=discrete, internal=True)
    return run.tape.apply(name, saves, [receiver, *arguments.all()])
