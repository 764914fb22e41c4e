"""What the source shows to be trained. Where it cannot be followed the answer is no, and a fault is then latent."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Collection, Iterator

from rewriter.files.syntax import walk
from rewriter.index.calls import ENTRY_METHODS, CallSite, CallSites, trains
from rewriter.index.definitions import Definition, Mention, last_name, names_in, passed_arguments

METADATA = frozenset({"device", "dim", "dtype", "is_cuda", "ndim", "numel", "shape", "size"})
OUTSIDE_GRAPH = METADATA | {"argmax", "argmin", "bool", "data", "detach", "item", "len", "long", "numpy", "tolist"}

Needs = frozenset[tuple[str, bool]]
"""Parameters that must be true or false for a call to take the branch in question."""

_TORCH_WEIGHTS = re.compile(
    r"(Lazy)?(Linear|Bilinear|Conv(Transpose)?\dd|(Batch|Layer|Group)Norm(\dd)?|Embedding(Bag)?|PReLU|Parameter"
    r"|MultiheadAttention|Transformer((En|De)coder(Layer)?)?|(RNN|GRU|LSTM)(Cell)?)"
)
_TORCH_OPTIMIZERS = re.compile(r"optim|A?SGD|[NR]?Adam(W|ax)?|Ada(grad|delta|factor)|RMSprop|Rprop|LBFGS")
_KEEP_GRAD_MODE = frozenset(
    {"torch", "autocast", "jit", "enable_grad", "functools", "staticmethod", "classmethod", "property", "override"}
)


class Training:
    def __init__(self, calls: CallSites) -> None:
        self.index = calls.index
        self.calls = calls

    def named(self, file: str, qualified: str) -> Definition | None:
        first, _, method = qualified.partition(".")
        found = self.index.resolve(first, file)
        if found and method:
            return self.index.method(found, method) if found.is_class else None
        return found

    def needs_autograd(self, function: Definition, fault: str) -> bool:
        """Whether a backward runs through the function. A write that torch refuses only needs autograd to be on."""
        is_refused = fault in ("leaf-write", "view-write")
        return self._is_trained(function, set()) or (is_refused and self._is_run(function, set()))

    def _is_run(self, function: Definition, seen: set[object]) -> bool:
        seen.add(function)
        scopes = [call.scope for call in self.calls.of(function) if not self.calls.without_grad(call)]
        return function.name == "__init__" or any(
            scope is None or trains(scope.node) or (scope not in seen and self._is_run(scope, seen)) for scope in scopes
        )

    def _is_trained(self, function: Definition, seen: set[object], needs: Needs = frozenset()) -> bool:
        if (function, needs) in seen or self.calls.only_for_inference(function):
            return False
        if any(self._may_turn_grad_off(decorator, function.file) for decorator in function.node.decorator_list):
            return False
        seen.add((function, needs))
        owner = function.owner
        if owner and self._is_left_to_a_trainer(function, owner) and self._needs_of(None, function, needs) is not None:
            return True
        if owner and function.name == "__init__":
            methods = filter(None, (self.index.method(owner, name) for name in ENTRY_METHODS))
            return any(self._is_trained(method, seen) for method in methods)
        for call in self.calls.of(function):
            outer = None if self.calls.without_grad(call) else self._needs_of(call, function, needs)
            if outer is not None and self._feeds(Mention(call.file, call.node, call.scope), seen, outer):
                return True
        return False

    def _needs_of(self, call: CallSite | None, function: Definition, needs: Needs) -> Needs | None:
        """What the caller's own arguments must be for the call to run and meet `needs`; None if it is not seen to."""
        tests = list(self.calls.conditions(call.node)) if call else []
        for name, holds in needs:
            given = (call and not call.chained and call.argument(function, name)) or function.defaults.get(name)
            if isinstance(given, ast.Name) and call and call.scope and given.id in call.scope.parameters:
                tests.append((given, holds))
            elif not isinstance(given, ast.Constant) or bool(given.value) != holds:
                return None
        own = call.scope.parameters if call and call.scope else []
        return frozenset((test.id, holds) for test, holds in tests if isinstance(test, ast.Name) and test.id in own)

    def _is_left_to_a_trainer(self, function: Definition, owner: Definition) -> bool:
        """The source builds an optimizer for the module, and hands the module to a loop that cannot be followed."""
        bases = map(last_name, getattr(owner.node, "bases", ()))
        if function.name == "compute_loss" and any(base.endswith("Trainer") for base in bases):
            return not self.index.bases(owner)
        hook = self.index.method(owner, "training_step")
        if function is not hook and (hook or function.name != "forward" or not self.calls.is_handed_over(owner)):
            return False
        holders = self.calls.holders(owner)
        for mention in self.index.mentions.get("parameters", ()):
            makers = (part.func for part in self.index.ancestors(mention.node) if isinstance(part, ast.Call))
            if any(_TORCH_OPTIMIZERS.fullmatch(name) for maker in makers for name in names_in(maker)):
                is_own = hook is not None and mention.scope is not None and mention.scope.owner is owner
                if is_own or last_name(getattr(mention.node, "value", mention.node)) in holders:
                    return True
        return False

    def _feeds(self, value: Mention, seen: set[object], needs: Needs) -> bool:
        """Whether the value of an expression goes on into a backward."""
        statement = self.index.statement(value.node)
        if (value.node, needs) in seen or self.calls.in_inference_branch(value.node):
            return False
        seen.add((value.node, needs))
        blocks = (part for part in self.index.ancestors(value.node) if isinstance(part, ast.With) and not trains(part))
        if any(self._may_turn_grad_off(item.context_expr, value.file) for block in blocks for item in block.items):
            return False
        inner: ast.AST = value.node
        for outer in self.index.ancestors(inner):
            if outer is statement:
                break
            if isinstance(outer, ast.Compare) or (last_name(outer) in OUTSIDE_GRAPH and inner is not value.node):
                return False
            if isinstance(outer, ast.Attribute) and outer.attr in OUTSIDE_GRAPH:
                return False
            if isinstance(outer, ast.Call) and self._runs_a_backward(outer, value):
                return True
            inner = outer
        if isinstance(statement, ast.Return):
            return value.scope is not None and self._is_trained(value.scope, seen, needs)
        return any(self._feeds(use, seen, needs) for use in self._later_uses(statement, value))

    def _may_turn_grad_off(self, wrapper: ast.expr, file: str) -> bool:
        """Of a decorator or a context manager, one that is neither torch's nor Python's and that cannot be read."""
        own = self.index.resolve(last_name(wrapper), file)
        if own is not None:
            return bool(names_in(own.node) & {"no_grad", "inference_mode", "set_grad_enabled"})
        return not names_in(getattr(wrapper, "func", wrapper)) & _KEEP_GRAD_MODE

    def overridden(self, function: Definition) -> list[str]:
        """The constructor's options that the method tests, and that no construction leaves at their default."""
        constructor = function.owner and self.index.method(function.owner, "__init__")
        if not function.owner or not constructor:
            return []
        defaults = constructor.defaults
        tested = {name for node in walk(function.node) if isinstance(node, ast.If) for name in names_in(node.test)}
        made = [passed_arguments(call.node, constructor.parameters) for call in self.calls.of(constructor)]

        def differs(given: ast.expr | None, default: ast.expr) -> bool:
            return isinstance(given, ast.Constant) and ast.dump(given) != ast.dump(default)

        names = sorted(tested & defaults.keys()) if made else []
        return [name for name in names if all(differs(each.get(name), defaults[name]) for each in made)]

    def _runs_a_backward(self, call: ast.Call, place: Mention) -> bool:
        name = last_name(call)
        owner = place.scope and place.scope.owner
        callee = (owner and self.index.method(owner, name)) or self.index.resolve(name, place.file)
        return name.endswith("backward") or (callee is not None and not callee.is_class and trains(callee.node))

    def _later_uses(self, statement: ast.stmt, value: Mention) -> Iterator[Mention]:
        match statement:
            case ast.Assign(targets):
                holders = [part for target in targets for part in getattr(target, "elts", [target])]
            case ast.AugAssign(target) | ast.AnnAssign(target) | ast.For(target):
                holders = getattr(target, "elts", [target])
            case ast.Expr(ast.Call(ast.Attribute(held, "append" | "extend" | "update"))):
                holders = [held]
            case ast.Expr(ast.Call(args=arguments) as call) if call is value.node:  # It works in place.
                holders = arguments
            case _:
                holders = []
        for holder in holders:
            while isinstance(holder, ast.Subscript):
                holder = holder.value
            for use in self.index.mentions.get(last_name(holder), ()):
                is_later = use.file == value.file and use.scope is value.scope and use.node.lineno > statement.lineno
                is_field = isinstance(holder, ast.Attribute) and isinstance(use.node, ast.Attribute)
                if (is_later or is_field) and isinstance(getattr(use.node, "ctx", None), ast.Load):
                    yield use

    @functools.cached_property
    def frozen(self) -> dict[str, Mention]:
        """The names of the modules and parameters that the project freezes whatever its options, and where."""
        found = {}
        for mention in self._switches():
            match self.index.parent(mention.node):
                case ast.Assign(value=ast.Constant(False)) | ast.Call(args=[ast.Constant(False)]):
                    around = list(self.index.ancestors(mention.node))
                    tests = [part.test for part in around if isinstance(part, ast.If)]
                    if all("__name__" in names_in(test) for test in tests):
                        found[self._frozen_by(getattr(mention.node, "value", mention.node), around)] = mention
        return {name: mention for name, mention in found.items() if name not in ("", "self")}

    def _switches(self) -> list[Mention]:
        return [*self.index.mentions.get("requires_grad", ()), *self.index.mentions.get("requires_grad_", ())]

    def stays_frozen(self, owner: Definition, parts: list[str]) -> bool:
        """Whether these parts of the one instance are frozen where it is built, and nothing is ever thawed."""
        made = [(mention.file, mention.scope) for mention in self.calls.constructions(owner)]
        is_beside = all([(self.frozen[part].file, self.frozen[part].scope)] == made for part in parts)
        return is_beside and not self.index.mentions.get("deepcopy") and not self.thaws(self.index.trees)

    def thaws(self, files: Collection[str]) -> bool:
        """Whether one of these files switches gradients on again."""
        for mention in (each for each in self._switches() if each.file in files):
            match self.index.parent(mention.node):
                case ast.Assign(value=ast.Constant(False)) | ast.Call(args=[ast.Constant(False)]):
                    continue
                case ast.Assign(targets) if mention.node in targets:
                    return True
                case ast.Call(func) if func is mention.node:
                    return True
        return False

    @staticmethod
    def _frozen_by(receiver: ast.expr, around: list[ast.AST]) -> str:
        for loop in around:
            match loop:
                case ast.For(target, ast.Call(ast.Attribute(module))) if last_name(receiver) in names_in(target):
                    return last_name(module)
        return last_name(receiver)

    def follows_weights(self, owner: Definition) -> bool:
        """Whether some `Sequential` has a layer with weights before an instance."""
        for made in self.calls.constructions(owner):
            inner: ast.AST = made.node
            for outer in self.index.ancestors(inner):
                if isinstance(outer, ast.Call) and last_name(outer) == "Sequential" and inner in outer.args:
                    before = outer.args[: outer.args.index(inner)]
                    if any(self._builds_weights(layer, made.file, made.scope, set()) for layer in before):
                        return True
                inner = outer
        return False

    def has_weights(self, node: ast.AST, file: str, scope: Definition | None) -> bool:
        """Whether a name or an attribute holds a module that the source builds from torch's layers with weights."""
        return isinstance(node, ast.Name | ast.Attribute) and self._holds_weights(last_name(node), file, scope, set())

    def _holds_weights(self, name: str, file: str, scope: Definition | None, seen: set[object]) -> bool:
        home = scope and (scope.owner or scope)
        if name in self.frozen or name == "self" or (name, file, home) in seen:
            return False
        seen.add((name, file, home))
        values = []
        for use in self.index.mentions.get(name, ()):
            match statement := self.index.statement(use.node):
                case ast.Assign(targets, value) if use.node in targets:
                    values.append((use, value))
                case ast.For(target, value) if use.node in walk(target):
                    values.append((use, value))
                case ast.Expr(ast.Call(ast.Attribute(held, "append" | "add_module"))) if held is use.node:
                    values.append((use, statement.value))
        near = [
            (use, v) for use, v in values if use.file == file and (use.scope and (use.scope.owner or use.scope)) is home
        ]
        return any(self._builds_weights(value, use.file, use.scope, seen) for use, value in near or values)

    def _builds_weights(self, node: ast.AST, file: str, scope: Definition | None, seen: set[object]) -> bool:
        match node:
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._holds_weights(last_name(node), file, scope, seen)
            case ast.Call(ast.Attribute(module, "to" | "cuda" | "train" | "eval")):
                return self._builds_weights(module, file, scope, seen)
            case ast.Call(func):
                name = last_name(func)
                maker = self.index.resolve(name, file) or (
                    scope and scope.owner and self.index.method(scope.owner, name)
                )
                if maker is not None:
                    return self._defines_weights(maker, seen)
                if not re.match("Sequential|Module(List|Dict)|.*DataParallel|append|add_module|enumerate|zip", name):
                    return bool(_TORCH_WEIGHTS.fullmatch(name))
        parts = (part for part in ast.iter_child_nodes(node) if part is not getattr(node, "func", None))
        return any(self._builds_weights(part, file, scope, seen) for part in parts)

    def _defines_weights(self, maker: Definition, seen: set[object]) -> bool:
        if maker in seen:
            return False
        seen.add(maker)
        names = names_in(maker.node)
        parts = filter(None, (self.index.resolve(name, maker.file) for name in names))
        return any(map(_TORCH_WEIGHTS.fullmatch, names)) or any(self._defines_weights(part, seen) for part in parts)
