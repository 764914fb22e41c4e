"""Whether an operand can widen a tensor's dtype. `x += y` keeps that of `x`, and `x + y` does not."""

from __future__ import annotations

import ast

from rewriter.index.callee import Callee, Layer, Member
from rewriter.index.callees import Callees, bound, layer_name, results
from rewriter.index.definitions import last_name, names_in
from rewriter.index.liveness import METADATA
from rewriter.index.scopes import own_nodes
from rewriter.tables import operations as table

_NARROW = table.words("autocast half float16 bfloat16 fp16 mixed_precision")
_WIDE = table.words("float64 double")
_FROM_OUTSIDE = table.words("from_numpy as_tensor tensor asarray array double DoubleTensor load type astype next")
_WEAK = table.WITHOUT_GRADIENT | table.PLAIN_RESULTS | table.words("len range round")
"""Their results are numbers, masks or integers, none of which widens a floating-point tensor."""
_MIX = table.words("add sub mul div pow where lerp maximum minimum max min cat stack addcmul addcdiv atan2 sum zip")


class Dtypes:
    def __init__(self, callees: Callees) -> None:
        self._callees, self._scopes, self._index = callees, callees.scopes, callees.index
        self._is_mixed = any(self._index.mentions.get(name) for name in _NARROW)

    def may_promote(self, operand: ast.expr, target: str, *, was_number: bool) -> bool:
        """`was_number`: a run saw a plain number there, which settles what an option or an attribute holds."""
        return not _Question(self, target, was_number).is_tied(operand)


class _Question:
    """Tied means a number, a mask, or a tensor of the target's or the model's dtype."""

    def __init__(self, dtypes: Dtypes, target: str, was_number: bool) -> None:
        self._callees, self._scopes, self._index = dtypes._callees, dtypes._scopes, dtypes._index
        self._has_one_dtype = not dtypes._is_mixed
        self._target, self._was_number = target, was_number
        self._seen: set[ast.AST] = set()
        self._home: ast.AST | None = None

    def is_tied(self, node: ast.AST) -> bool:
        if node in self._seen:
            return True
        self._seen.add(node)
        self._home = self._home or self._scopes.of(node)
        match node:
            case ast.Constant() | ast.Compare():
                return True
            case ast.Name() | ast.Attribute() if (
                ast.unparse(node) == self._target and self._scopes.of(node) is self._home
            ):
                return True
            case ast.Name():
                values = self._scopes.values(node)
                is_cast = any(names_in(value) & {"float", "to", "type", "type_as"} for value in values)
                is_fed = not is_cast and self._is_fed(node.id, self._scopes.home(node), 3)
                return is_fed or (bool(values) and all(map(self.is_tied, values)))
            case ast.arg():
                return _is_number_by_default(node, self._index.parent(node))
            case ast.Attribute():
                return self._attribute(node)
            case (
                ast.Subscript(inner)
                | ast.UnaryOp(_, inner)
                | ast.Starred(inner)
                | ast.ListComp(inner)
                | ast.GeneratorExp(inner)
            ):
                return self.is_tied(inner)
            case ast.BinOp(one, _, other) | ast.IfExp(_, one, other):
                return self.is_tied(one) and self.is_tied(other)
            case ast.List(parts) | ast.Tuple(parts):
                return all(map(self.is_tied, parts))
            case ast.Call():
                return self._call(node)
        return False

    def _attribute(self, node: ast.Attribute) -> bool:
        if node.attr in ("data", "T", "mT", "grad", "values", "dtype"):
            return self.is_tied(node.value)
        if self._was_number or node.attr in METADATA:
            return True
        if library := self._scopes.imported(node):  # a constant, such as `math.pi` or a dtype
            return node.attr not in _WIDE and (self._has_one_dtype or not library.startswith("torch."))
        values = self._scopes.values(node)
        return all(map(self.is_tied, values)) if values else node.attr in ("weight", "bias") and self._has_one_dtype

    def _call(self, call: ast.Call) -> bool:
        callee, name, library = self._callees.of(call), last_name(call), self._scopes.imported(call.func)
        if (
            name in _WEAK
            or library.startswith(("math.", "random."))
            or (name == "float" and isinstance(call.func, ast.Name))
        ):
            return True
        if callee.is_unknown or library.startswith("numpy"):
            return False
        if not callee.operations:
            return self._layers_give_tied(callee, call)
        is_method = isinstance(call.func, ast.Attribute) and not library and last_name(call.func.value) != "self"
        operands = [call.func.value, *call.args] if isinstance(call.func, ast.Attribute) and is_method else call.args
        asked = [keyword.value for keyword in call.keywords if keyword.arg == "dtype"]
        asked += [a for a in call.args if name == "type_as" or (name == "to" and not _is_device(a))]
        asked += [a for a in call.args[1:] if any(names_in(it) & _WIDE for it in (a, *self._values(a)))]
        if asked:
            return all(map(self.is_tied, asked))
        if name in _FROM_OUTSIDE:
            return name == "tensor" and not any(map(names_in, call.args))
        if name == "float" or (name in table.FACTORIES and not is_method and not name.endswith("_like")):
            return self._has_one_dtype
        return bool(operands) and all(map(self.is_tied, operands if name in _MIX else operands[:1]))

    def _values(self, node: ast.expr) -> list[ast.AST]:
        return self._scopes.values(node) if isinstance(node, ast.Name | ast.Attribute) else []

    def _layers_give_tied(self, callee: Callee, call: ast.Call) -> bool:
        if callee.always(lambda it: isinstance(it, Layer) and (_has_weights(it) or layer_name(it) == "Embedding")):
            return self._has_one_dtype
        inputs_are_tied = not callee.layers or all(map(self.is_tied, call.args))
        return inputs_are_tied and all(self.is_tied(result) for f in callee.functions for result in results(f))

    def _is_fed(self, name: str, scope: ast.AST | None, depth: int) -> bool:
        """Does the variable go into a layer with weights, which refuses any other dtype than theirs?"""
        calls = (node for node in own_nodes(scope) if isinstance(node, ast.Call)) if scope and depth else ()
        for call in calls if self._has_one_dtype else ():
            if call.args and isinstance(call.args[0], ast.Name) and call.args[0].id == name:
                callee = self._callees.of(call)
                fed: set[Member] = {layer for layer in callee.layers if _has_weights(layer)}
                for function in callee.functions:
                    if any(self._is_fed(p, function, depth - 1) for p in list(bound(call, function))[:1]):
                        fed.add(function)
                if callee.always(fed.__contains__):
                    return True
        return False


def _has_weights(layer: ast.Call | ast.ClassDef) -> bool:
    kind = table.LAYERS.get(layer_name(layer))
    return kind is not None and kind.weight in ("for-input", "saved")


def _is_device(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) or any(word in last_name(node).lower() for word in ("dev", "cuda", "gpu"))


def _is_number_by_default(argument: ast.arg, arguments: ast.AST | None) -> bool:
    if last_name(argument.annotation or argument) in ("int", "float", "bool"):
        return True
    if not isinstance(arguments, ast.arguments):
        return False
    defaults = dict(zip(reversed(arguments.args), reversed(arguments.defaults), strict=False))
    return isinstance(getattr(defaults.get(argument), "value", None), int | float)
