"""Lists, tuples and dictionaries, and what iterating over anything gives."""

from __future__ import annotations

import ast

from rewriter.scan.autograd import networks, tensors
from rewriter.scan.autograd.tape import ELEMENT, MAY_HOLD_TENSORS
from rewriter.scan.evaluate.machine import Machine
from rewriter.scan.evaluate.values import (
    MAYBE,
    NONE,
    YES,
    AbstractStorage,
    AbstractValue,
    Arguments,
    Choice,
    Const,
    Foreign,
    Guard,
    Instance,
    Items,
    Plain,
    Symbol,
    Table,
    options,
    unknown,
)
from rewriter.tables.operations import NOTHING

MOST_ITEMS = 64


def sequence(run: Machine, value: AbstractValue) -> Items:
    """What a loop over `value` sees. Two turns stand for a loop of unknown length."""
    if isinstance(value, Choice):
        known = [option for _, option in value.options if isinstance(option, (Items, Table))]
        lengths = {len(sequence(run, option).values) for option in known}
        if len(known) > 1 and len(lengths) == 1 and len(known) == len(value.options):
            parts = [(guard, sequence(run, option)) for guard, option in value.options]
            merged = [run.paths.choose((g, part.values[at]) for g, part in parts) for at in range(lengths.pop())]
            return Items(merged, all(part.exact for _, part in parts))
        guard, longest = max(value.options, key=lambda option: _size(option[1]))
        found = sequence(run, longest)
        # Where the others are beginnings of the longest, the rest of it is there only under its conditions.
        others = [option.values for _, option in value.options if isinstance(option, Items) and option is not longest]
        extends = all(other == found.values[: len(other)] for other in others)
        common = min(map(len, others), default=0) if extends else len(found.values)
        guards = {at: (at >= common and guard) | (found.guards or {}).get(at, 0) for at in range(len(found.values))}
        return Items(found.values, False, guards)
    if isinstance(value, Instance) and isinstance(value.base, Items):
        value = value.base
    if isinstance(value, Table):
        value = Items([key if isinstance(key, AbstractValue) else Const(key) for key in value.entries], value.exact)
    if isinstance(value, Items) and (value.values or value.exact):
        return value
    sample = [element(run, value), element(run, value)]
    if isinstance(value, Symbol) and not value.storage.tensor and value.grad == YES:
        # What looked like a network's output may be a generator, which makes each item when it is asked for.
        for part in sample:
            if isinstance(part, Symbol) and part.node is not None:
                part.node.sure = False
    return Items(sample, exact=False)


def _size(value: AbstractValue) -> float:
    return len(value.values) if isinstance(value, Items) else 0.5 if isinstance(value, (Symbol, Table)) else 0


def element(run: Machine, value: AbstractValue) -> AbstractValue:
    """One item of something whose items are not known."""
    if isinstance(value, (Plain, Const)):
        return Plain()
    if isinstance(value, Symbol):
        if value.storage.tensor:
            row = run.tape.view(value)
            row.sibling_of = "unbind"  # Python's iteration calls it.
            return row
        if value.node is not None:
            return run.tape.apply("an item", NOTHING, [value], tensor=False)
        if value.grad != MAYBE:
            return Symbol(AbstractStorage(), value.grad, name=value.name, parent=value, detached=value.detached)
    found = Symbol(AbstractStorage(), MAYBE, run.tape.node(ELEMENT))
    if isinstance(value, Symbol):
        found.name, found.parent = value.name, value
    return found


def unpack(run: Machine, value: AbstractValue, count: int) -> list[AbstractValue]:
    if isinstance(value, Choice):
        parts = [
            (guard, unpack(run, option, count))
            for guard, option in value.options
            if not isinstance(option, Const) and not (isinstance(option, Items) and _misfits(option, count))
        ]
        return [run.paths.choose((guard, part[at]) for guard, part in parts) for at in range(count)]
    if isinstance(value, Instance) and "NamedTuple" in "".join(value.cls.foreign):
        value = Items(list(value.attributes.values()))
    if isinstance(value, Items):
        if len(value.values) == count:
            return value.values
        first = value.values[0] if value.values else None
        if isinstance(first, Symbol) and first.sibling_of:
            return [run.tape.view(first) for _ in range(count)]
        return [unknown(grad=MAYBE) for _ in range(count)]
    if isinstance(value, Symbol) and value.node is not None and value.node.saves and not value.storage.tensor:
        return [_separate_output(run, value) for _ in range(count)]
    return [element(run, value) for _ in range(count)]


def _misfits(items: Items, count: int) -> bool:
    return items.exact and not items.guards and len(items.values) != count


def _separate_output(run: Machine, outputs: Symbol) -> Symbol:
    """Outputs of an unknown network need not share a graph, so a backward through one may not free another."""
    assert outputs.node is not None
    shared = outputs.node
    node = run.tape.node(shared.operation)
    node.place, node.time, node.holds, node.sure = shared.place, shared.time, shared.holds, shared.sure
    node.inputs, node.leaves, node.saves = shared.inputs, shared.leaves, shared.saves
    return Symbol(AbstractStorage(), outputs.grad, node)


def key_of(index: AbstractValue) -> object:
    if type(index) is Items and all(isinstance(part, Const) for part in index.values):
        return tuple(map(key_of, index.values))
    return index.value if type(index) is Const else index


def _position(items: Items, index: AbstractValue) -> int | None:
    count = len(items.values)
    if isinstance(index, Const) and isinstance(index.value, int):
        return index.value % count if -count <= index.value < count else None
    if isinstance(index, Plain) and index.turn is not None and count:
        return count - 1 if index.last and not items.exact else index.turn % count
    return None


def item(run: Machine, container: Items | Table, index: AbstractValue) -> AbstractValue:
    if isinstance(container, Table):
        key = key_of(index)
        if key not in container.entries and isinstance(container.factory, Foreign):
            run.paths.store(container.entries, key, run.call(container.factory, Arguments([])))
        if key in container.entries:
            return run.paths.narrow(container.entries[key])
        if isinstance(key, AbstractValue) and container.exact and container.entries:
            named = container.entries.items()
            return run.paths.choose((run.paths.condition((key, k), key).true or 0, entry) for k, entry in named)
        # A key that was built, such as `f"layer{i}"`, may be any of the others that were.
        built = [entry for other, entry in container.entries.items() if isinstance(other, AbstractValue)]
        weights = [entry for entry in built if isinstance(entry, Symbol) and entry.storage.leaf]
        return weights[0] if weights else run.remember((container, key), unknown)
    position = _position(container, index)
    if position is not None:
        return run.paths.narrow(container.values[position])
    if isinstance(index, Const) or not container.values:
        return run.remember((container, key_of(index)), lambda: element(run, container))
    # Successive unknown indexes take successive items, and the same index takes the same position in any list.
    turn = run.remember(("position", index), lambda: Const(next(run.positions)))
    assert isinstance(turn, Const) and isinstance(turn.value, int)
    return container.values[turn.value % len(container.values)]


def set_item(run: Machine, container: Items | Table, index: AbstractValue, value: AbstractValue) -> None:
    _mark_listed(run, value)
    if isinstance(container, Table):
        key = key_of(index)
        container.exact &= not isinstance(key, AbstractValue)
        run.paths.store(container.entries, key, value)
    elif (position := _position(container, index)) is not None:
        container.values[position] = value
    else:
        # Any item may have been replaced, so none of them can be blamed any longer.
        container.values, container.guards, container.exact = [value], None, False


def cut(items: Items, bounds: list[AbstractValue]) -> Items:
    """A slice. With unknown bounds it is a sample of the whole."""
    numbers = [it.value for it in bounds if isinstance(it, Const) and isinstance(it.value, int | None)]
    positions = range(len(items.values))
    exact = len(numbers) == 3 and numbers[2] != 0
    if exact:
        positions = positions[slice(*numbers)]
    guards = (
        {new: items.guards[old] for new, old in enumerate(positions) if old in items.guards} if items.guards else None
    )
    values = [items.values[at] for at in positions]
    if items.sequential and not exact:
        values = [unknown("layers")]
    return Items(values, exact and items.exact, guards, items.born, items.sequential, items.time)


def _mark_listed(run: Machine, value: AbstractValue) -> None:
    for _, symbol in run.tape.symbols(value):
        if symbol.node is not None:
            symbol.node.listed = True


def append(run: Machine, items: Items, value: AbstractValue, guard: Guard = 0) -> None:
    _add(run, items, [value], {0: guard})


def _add(run: Machine, items: Items, values: list[AbstractValue], guards: dict[int, Guard]) -> None:
    here, foreign, held = run.paths.guard, ~items.born, items.values
    for position, value in enumerate(values):
        if type(value) in MAY_HOLD_TENSORS:
            _mark_listed(run, value)
        if len(held) >= MOST_ITEMS:
            held.pop()
            items.exact = False
        if guard := (guards.get(position, 0) | here) & foreign:
            items.guards = items.guards or {}
            items.guards[len(held)] = guard
        elif items.guards:
            items.guards.pop(len(held), None)
        held.append(value)
    if values and items.exact:
        items.exact = not any(loop.open and loop.start > items.time for loop in run.tape.loops)


def extend(run: Machine, items: Items, more: AbstractValue) -> None:
    source = sequence(run, more)
    _add(run, items, list(source.values), source.guards or {})
    items.exact &= source.exact


def fresh(run: Machine, *sources: AbstractValue) -> Items:
    made = Items([], born=run.paths.guard, time=run.tape.tick())
    for source in sources:
        extend(run, made, source)
    return made


def clear(items: Items) -> None:
    items.values, items.guards = [], None


def items_method(run: Machine, items: Items, name: str, arguments: Arguments) -> AbstractValue:
    given = arguments.all()
    if name in ("append", "add", "add_module", "appendleft") and given:
        append(run, items, given[-1])
        if isinstance(at := run.tape.at, ast.Call) and isinstance(at.func, ast.Attribute):
            run.note_binding(at.func.value, given[-1], "", attribute=False)
    elif name == "insert" and len(given) == 2:
        append(run, items, given[1])
        if key_of(given[0]) == 0:
            items.values.insert(0, items.values.pop())
            items.guards = {(at + 1) % len(items.values): guard for at, guard in (items.guards or {}).items()}
    elif name == "extend" and given:
        extend(run, items, given[0])
    elif name == "clear":
        clear(items)
    elif name in ("pop", "popleft") and items.values:
        position = _position(items, given[0] if given else Const(-1 if name == "pop" else 0)) or 0
        items.guards = {at - (at > position): guard for at, guard in (items.guards or {}).items() if at != position}
        return items.values.pop(position)
    elif name in ("copy", "children"):
        return fresh(run, items)
    elif name == "forward":
        return run.call(items, arguments)
    else:
        return networks.network_method(run, items, name, arguments) or unknown()
    return NONE


def update(run: Machine, table: Table, source: AbstractValue) -> None:
    """Add the entries of a dictionary, or a list of pairs."""
    table.exact &= isinstance(source, (Table, Items)) and source.exact
    for _, option in options(source):
        for key, value in list(option.entries.items()) if isinstance(option, Table) else ():
            run.paths.store(table.entries, key, value)
        for pair in list(option.values) if isinstance(option, Items) else ():
            set_item(run, table, *unpack(run, pair, 2))


def table_method(run: Machine, table: Table, name: str, arguments: Arguments) -> AbstractValue:
    given = arguments.positional
    if name in ("keys", "values", "items"):
        if not table.entries and not table.exact:
            return unknown()
        keys, values = sequence(run, table).values, list(table.entries.values())
        pairs: list[AbstractValue] = [Items([key, value]) for key, value in zip(keys, values, strict=True)]
        return Items({"keys": keys, "values": values, "items": pairs}[name], table.exact)
    if name in ("get", "pop", "setdefault") and given:
        key = key_of(given[0])
        if key not in table.entries and table.exact and not isinstance(key, AbstractValue):
            found = given[1] if len(given) > 1 else NONE
        else:
            found = item(run, table, given[0])
        if name == "setdefault":
            set_item(run, table, given[0], found)
        return found
    if name == "update":
        for source in (*given, Table(dict(arguments.named.items()))):
            update(run, table, source)
        return NONE
    if name == "clear":
        table.entries.clear()
        return NONE
    if name == "copy":
        return Table(dict(table.entries), table.exact)
    return networks.network_method(run, table, name, arguments) or unknown()


def subscript(run: Machine, base: AbstractValue, index: AbstractValue) -> AbstractValue:
    if isinstance(base, Instance):
        if not isinstance(base.base, Items):
            return run.call_method(base, "__getitem__", Arguments([index]))
        base = base.base
    if isinstance(base, (Items, Table)):
        return item(run, base, index)
    if not isinstance(base, Symbol):
        return run.remember((base, key_of(index)))
    if isinstance(index, Const) and isinstance(index.value, str):
        return run.attribute(base, index.value)
    if base.storage.tensor or isinstance(index, Items) or (isinstance(index, Symbol) and index.storage.tensor):
        return tensors.select(run, base, index)
    # Perhaps a list or a dictionary, whose items share no memory.
    return run.remember((base, key_of(index), len(base.storage.changes)), lambda: element(run, base))
