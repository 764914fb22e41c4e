"""Attributes and methods, of the project's own objects and of unknown ones."""

from __future__ import annotations

import ast

from rewriter.scan.autograd import networks, tensors
from rewriter.scan.evaluate import containers, foreign
from rewriter.scan.evaluate.machine import dotted
from rewriter.scan.evaluate.names import Names, inherits
from rewriter.scan.evaluate.values import (
    MAYBE,
    NONE,
    TRUE,
    YES,
    AbstractFunction,
    AbstractLayer,
    AbstractOptimizer,
    AbstractStorage,
    AbstractValue,
    Arguments,
    Binding,
    Choice,
    Class,
    Const,
    Foreign,
    Imported,
    Instance,
    Items,
    Partial,
    Plain,
    Spot,
    Super,
    Symbol,
    Table,
    constant_tensor,
    flag,
    options,
    unknown,
)
from rewriter.tables import naming
from rewriter.tables.operations import NOTHING

_PLAIN_ATTRIBUTES = frozenset({"shape", "dtype", "device", "ndim", "is_cuda"})
_NAMELESS = frozenset({Plain, Const, Foreign, Table})
_REGISTERS = frozenset({"add_module", "register_module", "register_buffer", "register_parameter"})


def decorators(function: AbstractFunction) -> set[str]:
    if isinstance(function.node, ast.Lambda) or not function.node.decorator_list:
        return set()
    return {dotted(mark).rpartition(".")[2] for mark in function.node.decorator_list}


class Objects(Names):
    def attribute(self, value: AbstractValue, name: str) -> AbstractValue:
        if isinstance(value, Instance):
            return self._known_attribute(value, name) or self._unset_attribute(value, name)
        if isinstance(value, Foreign):
            return Foreign(f"{value.name}.{name}")
        if isinstance(value, Symbol):
            return self._symbol_attribute(value, name)
        if isinstance(value, Choice):
            found = [(guard, option) for guard, option in value.options if not isinstance(option, Const)]
            return self.paths.choose([(guard, self.attribute(option, name)) for guard, option in found])
        if isinstance(value, Imported):
            return self.module_attribute(value.path, name)
        if isinstance(value, Super):
            member = self.class_member(value.instance.cls, name, value.after)
            return self._bound(member, value.instance) if member else unknown(name)
        if isinstance(value, Class) and (member := self.class_member(value, name)) is not None:
            bound = isinstance(member, AbstractFunction) and "classmethod" in decorators(member)
            return Partial(member, Arguments([value])) if bound else member
        if isinstance(value, AbstractLayer) and value.weight is not None and name.startswith(("weight", "bias")):
            return value.weight if name == "weight" else self.remember((value, name), lambda: _bias_of(value))
        if isinstance(value, Items):
            if name in value.fields[: len(value.values)]:
                return value.values[value.fields.index(name)]
            if name in ("values", "indices") and len(value.values) == 2:
                return value.values[name == "indices"]
        if isinstance(value, Table) and name in value.entries:
            return value.entries[name]
        return self.remember(
            (value, name), Plain if isinstance(value, (Plain, AbstractLayer)) else lambda: unknown(name)
        )

    def _known_attribute(self, instance: Instance, name: str) -> AbstractValue | None:
        if name in instance.attributes:
            return self.paths.narrow(instance.attributes[name])
        member = self.class_member(instance.cls, name)
        return None if member is None else self._bound(member, instance)

    def _bound(self, member: AbstractValue, instance: Instance) -> AbstractValue:
        if not isinstance(member, AbstractFunction):
            return member
        marks = decorators(member)
        if "staticmethod" in marks:
            return member
        bound = Partial(member, Arguments([instance.cls if "classmethod" in marks else instance]))
        return self.call(bound, Arguments([])) if marks & {"property", "cached_property"} else bound

    def _unset_attribute(self, instance: Instance, name: str) -> AbstractValue:
        if name == "training":
            return TRUE
        if name == "module" and instance.cls.network:
            return instance
        if name == "__class__":
            return instance.cls
        if isinstance(instance.base, AbstractLayer):
            return self.attribute(instance.base, name)
        return self.remember((instance, name), lambda: Symbol(AbstractStorage(), MAYBE, name=name, parent=instance))

    def _symbol_attribute(self, symbol: Symbol, name: str) -> AbstractValue:
        if symbol.attributes is not None and name in symbol.attributes:
            return self.paths.narrow(symbol.attributes[name])
        if name == "data" and (symbol.storage.tensor or symbol.node is not None or symbol.name != "self"):
            return tensors.detached(self, symbol, untracked=True)
        if name in ("T", "mT"):
            return self.tape.view(symbol, strided=True)
        if name == "grad":
            return constant_tensor()
        if name == "requires_grad" and symbol.needs_grad() == YES:
            return TRUE
        found: AbstractValue
        if name in _PLAIN_ATTRIBUTES:
            found = Plain()
        elif symbol.node is not None and symbol.grad == YES:
            found = part = self.tape.apply("an attribute", NOTHING, [symbol], tensor=False)
            part.name = name
        else:
            found = Symbol(
                AbstractStorage(), min(symbol.grad, MAYBE), symbol.node, name, symbol, detached=symbol.detached
            )
            found.storage.presumed = name in ("weight", "bias") and not symbol.detached
        symbol.attributes = symbol.attributes or {}
        symbol.attributes[name] = found
        return found

    def set_attribute(self, owner: AbstractValue, name: str, value: AbstractValue) -> None:
        for _, option in options(owner):
            if isinstance(option, Instance) and (setter := self.class_member(option.cls, f"{name}=")):
                self.call(setter, Arguments([option, value]))
            elif isinstance(option, Instance) and name != "training":
                # An attribute that starts at zero is a counter, which code that is not walked may advance.
                counter = isinstance(value, Const) and type(value.value) is int and not value.value
                self.paths.store(option.attributes, name, Plain(default=value) if counter else value)
                if isinstance(option.base, Items) and isinstance(value, (AbstractLayer, Instance, Items)):
                    containers.append(self, option.base, value)
            elif isinstance(option, AbstractLayer) and name == "weight" and isinstance(value, Symbol):
                option.weight = value if option.weight is not None else None
            elif isinstance(option, Symbol) and name == "requires_grad":
                tensors.set_requires_grad(self, option, flag(value))
            elif isinstance(option, Symbol) and name not in ("data", "grad"):
                option.attributes = option.attributes if option.attributes is not None else {}
                self.paths.store(option.attributes, name, value)

    def note_binding(
        self, target: ast.expr, value: AbstractValue, name: str, *, attribute: bool, place: Spot | None = None
    ) -> None:
        """Remember what a graph or a network was stored as, so that a finding can name it."""
        if type(value) in _NAMELESS:
            return
        tape = self.tape
        is_network = type(value) is not Symbol and (type(value) is AbstractLayer or networks.is_network(value))
        if is_network and self.building <= 1 and type(tape.at) is ast.Assign and type(tape.at.value) is ast.Call:
            for storage in networks.leaves(value):
                storage.name = f"{name}.{storage.name}"
        for _, symbol in tape.symbols(value, 0, 2):
            if symbol is value and not symbol.storage.tensor and symbol.node is None:
                symbol.name = symbol.name or name
            if symbol.storage.leaf and not symbol.storage.name:
                symbol.storage.name = name
            for node in (symbol.node, None if symbol.detached else symbol.storage.node):
                if node is None:
                    continue
                old = node.binding
                if old is None or (not old.attribute and (attribute or tape.frame.depth < old.place.frame.depth)):
                    node.binding = Binding(place or tape.place(), target, attribute, name)

    def call_method(self, receiver: AbstractValue, name: str, arguments: Arguments) -> AbstractValue:
        if isinstance(receiver, Foreign):
            return self.call(Foreign(f"{receiver.name}.{name}"), arguments)
        if isinstance(receiver, Choice):
            only_tensors = all(isinstance(option, (Symbol, Const, Plain)) for _, option in receiver.options)
            if only_tensors and (result := self._tensor_method(receiver, name, arguments)) is not None:
                return result
            usable = self.paths.choose(option for option in receiver.options if not isinstance(option[1], Const))
            return self.each(usable, lambda option: self.call_method(option, name, arguments))
        if isinstance(receiver, Symbol):
            return self._tensor_method(receiver, name, arguments) or self._unknown_method(receiver, name, arguments)
        if isinstance(receiver, Instance):
            member = self._known_attribute(receiver, name)
            return self.call(member, arguments) if member else self._inherited_method(receiver, name, arguments)
        if isinstance(receiver, Super):
            member = self.class_member(receiver.instance.cls, name, receiver.after)
            if member is None:
                return self._inherited_method(receiver.instance, name, arguments)
            return self.call(self._bound(member, receiver.instance), arguments)
        if isinstance(receiver, Items):
            return containers.items_method(self, receiver, name, arguments)
        if isinstance(receiver, Table):
            return containers.table_method(self, receiver, name, arguments)
        if isinstance(receiver, AbstractOptimizer):
            return networks.optimizer_method(self, receiver, name, arguments)
        if isinstance(receiver, AbstractLayer):
            if name == "forward":
                return self.call(receiver, arguments)
            return networks.network_method(self, receiver, name, arguments) or unknown()
        if isinstance(receiver, Class) and name == "apply" and inherits(receiver, "Function"):
            return foreign.apply_function(self, receiver, arguments)
        if isinstance(receiver, (Const, Plain)):
            return self.remember((receiver, name, *map(containers.key_of, arguments.positional)))
        return self.call(self.attribute(receiver, name), arguments)

    def _tensor_method(self, receiver: AbstractValue, name: str, arguments: Arguments) -> AbstractValue | None:
        found = [symbol for _, symbol in self.tape.symbols(receiver)]
        tensor = any(symbol.storage.tensor or symbol.node is not None for symbol in found)
        if name == "backward":
            if tensor or not arguments.positional or self.tape.needs_grad(arguments.positional[0]) < YES:
                return networks.backward(self, receiver, arguments)
            # `accelerator.backward(loss)`
            return networks.backward(self, arguments.positional[0], Arguments([], arguments.named, arguments.exact))
        if any(symbol.weights is not None for symbol in found) and not tensor:
            return None
        if tensors.is_method(name) and (tensor or name not in ("log", "add", "sort", "split", "new", "normalize")):
            return tensors.method(self, receiver, name, arguments)
        if tensor and not any(isinstance(symbol.parent, Symbol) for symbol in found):
            return tensors.distribution_method(self, receiver, name, arguments)
        return None

    def _unknown_method(self, receiver: Symbol, name: str, arguments: Arguments) -> AbstractValue:
        if receiver.storage.tensor:
            return self.tape.apply(name, NOTHING, [receiver, *arguments.all()])
        given = arguments.positional
        if name == "step":
            return self._unknown_step(receiver, arguments)
        if name in ("scale", "unwrap_model") and len(given) == 1:
            return given[0]
        if name in ("prepare", "setup") and given and not all(isinstance(part, (Const, Plain)) for part in given):
            return given[0] if len(given) == 1 else Items(list(given))
        if name in ("find", "startswith", "endswith", "lower", "upper", "count"):
            return self.remember((receiver, name, *map(containers.key_of, given)))
        if name == "zero_grad":
            self.set_attribute(receiver, "zero_grad()", TRUE)
            return NONE
        if name in ("get", "pop") and given and isinstance(given[0], Const):
            return containers.subscript(self, receiver, given[0])
        if name in ("items", "values", "keys") and not given:
            return receiver
        if name in ("train", "eval") and not receiver.node:
            networks.weights_of(receiver)
        result = networks.network_method(self, receiver, name, arguments)
        if result is not None:
            return result
        member = self._symbol_attribute(receiver, name)
        if isinstance(member, Symbol):
            return networks.call_unknown(self, member, arguments, as_method=True)
        return self.call(member, arguments)

    def _unknown_step(self, receiver: Symbol, arguments: Arguments) -> AbstractValue:
        subject = self.subject()
        if "scaler" in subject.lower() and (stepped := arguments.get(0, "optimizer")) is not None:
            if isinstance(stepped, Symbol):
                stepped = AbstractOptimizer([], exact=False)
            return self.call_method(stepped, "step", Arguments([]))
        named = naming.OPTIMIZER_VARIABLE.search(subject) and not naming.STEPS_BUT_NO_OPTIMIZER.search(
            subject + receiver.name
        )
        if named or ("zero_grad()" in (receiver.attributes or {}) and not arguments.positional):
            return networks.optimizer_method(self, AbstractOptimizer([], exact=False), "step", arguments)
        return unknown()

    def _inherited_method(self, instance: Instance, name: str, arguments: Arguments) -> AbstractValue:
        """A method from a base class outside the project."""
        given = arguments.positional
        if name == "__init__":
            self.initialise_base(instance, arguments)
            return NONE
        if name in ("forward", "__call__", "_conv_forward") and instance.base is not None:
            return self.call(instance.base, Arguments(given[:1]) if name == "_conv_forward" else arguments)
        if name == "__call__":
            return self.call_method(instance, "forward", arguments)
        if name in _REGISTERS and given:
            value = arguments.get(1, "tensor") or arguments.named.get("module") or NONE
            key = str(given[0].value) if isinstance(given[0], Const) else f"<{self.tape.tick()}>"
            self.set_attribute(instance, key, value)
            # In a helper that stores under any name, the line that matters is the caller's.
            at, caller = self.tape.at, self.tape.frame.caller
            passed_on = isinstance(at, ast.Call) and isinstance(at.args[0], ast.Name)
            self.note_binding(ast.Name(f"self.{key}"), value, key, attribute=True, place=caller if passed_on else None)
            return NONE
        if name == "manual_backward" and given:
            return networks.backward(self, given[0], Arguments([], arguments.named, arguments.exact))
        if name == "optimizers" and self.class_member(instance.cls, "configure_optimizers"):
            return self.remember((instance, "optimizers()"), lambda: self._lightning_optimizers(instance))
        if name in ("log", "log_dict", "save_hyperparameters", "toggle_optimizer", "untoggle_optimizer"):
            return NONE
        if isinstance(instance.base, Items) and name in ("append", "extend", "children"):
            return containers.items_method(self, instance.base, name, arguments)
        result = networks.network_method(self, instance, name, arguments) if instance.cls.network else None
        return result or self.call(self._unset_attribute(instance, name), arguments)

    def initialise_base(self, instance: Instance, arguments: Arguments) -> None:
        for base in instance.cls.foreign:
            name = base.rpartition(".")[2]
            if base.startswith("torch.nn.") and name not in ("Module", "Parameter"):
                built = networks.build(self, name, arguments)
                instance.base = built if isinstance(built, (AbstractLayer, Items)) else None

    def _lightning_optimizers(self, module: Instance) -> AbstractValue:
        found = self.call_method(module, "configure_optimizers", Arguments([]))
        if isinstance(found, Items) and found.values and isinstance(found.values[0], Items):
            found = found.values[0]
        parts = [
            part.entries.get("optimizer", part) if isinstance(part, Table) else part
            for part in (found.values if isinstance(found, Items) else [found])
        ]
        return parts[0] if len(parts) == 1 else Items(parts)


def _bias_of(layer: AbstractLayer) -> Symbol:
    assert layer.weight is not None
    return Symbol(AbstractStorage(tensor=True, leaf=True, grad=layer.weight.storage.grad))
