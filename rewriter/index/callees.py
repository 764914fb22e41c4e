"""What a call runs: an operation or a layer of a known library, functions of the project, or something unknown."""

from __future__ import annotations

import ast
import builtins
import functools
import re
from dataclasses import replace

from rewriter.index.callee import UNKNOWN, Callee, either, listed, sequence
from rewriter.index.definitions import Definition, Function, last_name, passed_arguments
from rewriter.index.scopes import FILLS, Scopes, own_nodes
from rewriter.tables import operations as table

LIBRARIES = ("torch", "numpy", "math", "einops", "random")
SAME_MEMORY = (
    table.VIEWS
    | table.STRIDED_VIEWS
    | table.VIEWS_IF_CONTIGUOUS
    | table.SIBLING_VIEWS
    | table.words("to cuda cpu float double half bfloat16 long int bool byte type type_as numpy pin_memory astype")
)
"""Methods whose result may share the tensor's memory. A cast does when it has nothing to change."""
TENSOR_METHODS = SAME_MEMORY.union(
    table.OPERATIONS,
    table.WITHOUT_GRADIENT,
    table.FACTORIES,
    table.PLAIN_RESULTS,
    table.words("max min median sign round floor ceil lerp renorm masked_select repeat_interleave scatter scatter_add"),
    table.words("index_add index_copy index_fill addmm addcmul addcdiv fill zero copy log_prob entropy backward"),
)
HOLD_LAYERS = table.words(
    "Sequential ModuleList ModuleDict OrderedDict weight_norm spectral_norm deepcopy DataParallel "
    "DistributedDataParallel list tuple enumerate zip reversed"
)
GIVE_THE_OWNER = table.words("to cuda cpu float double half train eval requires_grad_ apply values items children")
_WHOLE_MODEL = re.compile(r"transformers\.[\w.]*(Model|For[A-Z])|torchvision\.models\.[a-z]\w*$|timm\.create_model")
"""From packages whose models keep nothing of a call."""
_DEPTH = 6


def layer_name(layer: ast.Call | ast.ClassDef) -> str:
    return last_name(layer if isinstance(layer, ast.Call) else layer.bases[0])


def results(function: Function) -> list[ast.expr]:
    return [node.value for node in own_nodes(function) if isinstance(node, ast.Return | ast.Yield) and node.value]


def bound(call: ast.Call, function: Function) -> dict[str, ast.expr]:
    """What the call passes for each parameter, as far as stars do not hide that."""
    names = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
    names = names[1:] if names[:1] in (["self"], ["cls"]) else names
    known = {*names, *(argument.arg for argument in function.args.kwonlyargs)}
    return {name: node for name, node in passed_arguments(call, names).items() if name in known}


class Callees:
    def __init__(self, scopes: Scopes) -> None:
        self.scopes = scopes
        self.index = scopes.index
        self.of = functools.cache(self._of)
        self._instance = functools.cache(self._instance_of)
        self._methods: dict[str, list[Definition]] = {}
        for owner in (owner for found in self.index.definitions.values() for owner in found):
            for name, method in owner.methods.items():
                self._methods.setdefault(name, []).append(method)

    def _of(self, call: ast.Call) -> Callee:
        found = self._called(call.func, _DEPTH)
        return found if found.members or found.is_unknown or found.is_module else UNKNOWN

    def implied(self, node: ast.AST) -> list[Function]:
        """What it may run without naming it: a property, or a class's `__getitem__`."""
        match node:
            case ast.Attribute(_, name, ast.Load()) if not self.scopes.imported(node):
                found = [
                    it for it in self._methods.get(name, ()) if "property" in map(last_name, it.node.decorator_list)
                ]
            case ast.Subscript(ast.Name() | ast.Attribute() as owner, ctx=ast.Load()):
                made = (it for it in self.scopes.values(owner) if isinstance(it, ast.Call))
                classes = (self.index.resolve(last_name(it), self.scopes.file(it)) for it in made)
                found = [
                    it for cls in classes if cls and cls.is_class and (it := self.index.method(cls, "__getitem__"))
                ]
            case _:
                return []
        return list(_functions(found).functions)

    @functools.cached_property
    def hooks(self) -> list[ast.AST]:
        """The forward hooks that only some runs have. A run shows what the others do."""
        names = ("register_forward_hook", "register_forward_pre_hook")
        calls = (self.index.parent(it.node) for name in names for it in self.index.mentions.get(name, ()))
        optional = [it for it in calls if it and any(isinstance(o, ast.If) for o in self.index.ancestors(it))]
        given = [hook for call in optional if isinstance(call, ast.Call) for hook in call.args[:1]]
        return [it for hook in given for it in (hook, *self._called(hook, _DEPTH).functions)]

    def built(self, node: ast.expr) -> Callee:
        """What calling the value of an expression such as `nn.Linear(3, 3)` would run."""
        return self._instance(node, _DEPTH)

    def is_optimizer(self, call: ast.Call) -> bool:
        library = self.scopes.imported(call.func)
        return library.startswith("torch.optim.") and "lr_scheduler" not in library

    def _called(self, node: ast.expr, depth: int) -> Callee:
        if isinstance(node, ast.Subscript):
            whole = self._called(node.value, depth)
            return whole.thinned() if isinstance(node.slice, ast.Slice) else whole.picked()
        name, imported = last_name(node), self.scopes.imported(node)
        if not depth or not isinstance(node, ast.Name | ast.Attribute):
            return UNKNOWN
        if imported.partition(".")[0] in LIBRARIES:
            return Callee(operations=(name,))
        if imported or (isinstance(node, ast.Name) and self.scopes.home(node) is None):
            if definition := self.index.resolve(name, self.scopes.file(node)):
                return _functions([definition])
            return Callee(operations=(name,)) if hasattr(builtins, name) and not imported else UNKNOWN
        if isinstance(node, ast.Attribute):
            return self._member(node, depth)
        if name == "self":
            return either([self._forward(owner) for owner in self.scopes.family(node)])
        return self._given(node, depth)

    def _member(self, node: ast.Attribute, depth: int) -> Callee:
        receiver = last_name(node.value)
        if receiver == "super":
            around = self.scopes.definition(node)
            bases = self.index.bases(around.owner) if around and around.owner else []
            inherited = [method for base in bases if (method := self.index.method(base, node.attr))]
            return _functions(inherited) if inherited or not (around and around.owner) else self._layer(around.owner)
        if node.attr in ("forward", "__call__"):
            return self._called(node.value, depth)
        if receiver == "self":
            methods = [owner.methods[node.attr] for owner in self.scopes.family(node) if node.attr in owner.methods]
        elif node.attr.removesuffix("_") in TENSOR_METHODS or node.attr in ("requires_grad_", "uniform_", "normal_"):
            return Callee(operations=(node.attr,))
        else:
            methods = self._methods.get(node.attr, [])
        return _functions(methods) if methods else self._given(node, depth)

    def _given(self, node: ast.Name | ast.Attribute, depth: int) -> Callee:
        values = self.scopes.values(node)
        assigned, added = [], []
        for value in values:
            found = self._instance(value, depth - 1)
            match self.index.parent(value):
                case ast.Call(ast.Attribute(_, name)) if name in FILLS:
                    added.append(self._item(found, value, values[0]))
                case ast.AugAssign():
                    added.append(self._item(found, value, values[0]))
                case ast.For() | ast.comprehension() | ast.Call() | ast.Assign([ast.Tuple() | ast.List(), *_]):
                    assigned.append(found.picked())
                case _:
                    assigned.append(found)
        assigned += self._swapped_in(node, depth)
        if added and assigned and all(found.in_sequence and not found.is_list for found in assigned):
            return sequence([either(assigned), *added])
        held = either(assigned)
        return either([held.thinned() if held.is_list and len(assigned) > 1 else held, *added]) if values else UNKNOWN

    def _item(self, found: Callee, added: ast.AST, created: ast.AST) -> Callee:
        around = set(self.index.ancestors(added)) - set(self.index.ancestors(created))
        is_certain = not any(isinstance(it, ast.If | ast.For | ast.While | ast.Try | Function) for it in around)
        return listed([found]) if is_certain else listed([found]).thinned()

    def _swapped_in(self, node: ast.Name | ast.Attribute, depth: int) -> list[Callee]:
        """Layers that other code puts in its place, as `net.head = nn.Identity()` does."""
        found = []
        for mention in self.index.mentions.get(node.attr, ()) if isinstance(node, ast.Attribute) else ():
            is_foreign = isinstance(mention.node, ast.Attribute) and last_name(mention.node.value) != "self"
            match self.index.statement(mention.node) if is_foreign else None:
                case ast.Assign([ast.Subscript(target) | target], ast.Call() as made) if target is mention.node:
                    if self.scopes.imported(made.func).startswith("torch.nn."):
                        found.append(self._instance(made, depth - 1))
        return found

    def _instance_of(self, node: ast.AST, depth: int) -> Callee:
        match node:
            case _ if depth <= 0:
                return UNKNOWN
            case ast.FunctionDef():
                return Callee(functions=(node,))
            case ast.Constant():
                return Callee()
            case ast.arg():
                return self._passed(node, depth)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._called(node, depth)
            case ast.Call():
                return self._constructed(node, depth)
            case ast.List(parts) | ast.Tuple(parts) | ast.Dict(_, parts):
                return listed([self._instance(part, depth) for part in parts])
            case ast.BinOp(one, ast.Add(), other):
                return either([self._instance(one, depth), self._instance(other, depth)])
            case ast.IfExp(_, one, other) | ast.BinOp(one, _, other):
                found = either([self._instance(one, depth), self._instance(other, depth)])
                return found.thinned() if found.is_list else found
            case ast.ListComp(inner) | ast.GeneratorExp(inner):
                return listed([self._instance(inner, depth)]).thinned()
            case ast.Starred(inner):
                return self._instance(inner, depth)
        return UNKNOWN

    def _passed(self, parameter: ast.arg, depth: int) -> Callee:
        """The layers that a builder is given for a parameter, if each mention of the builder is a plain call."""
        function = self.scopes.of(parameter)
        builder = self.index.around(self.scopes.file(parameter), parameter.lineno)
        if builder is None or builder.node is not function or builder.owner or builder.node.decorator_list:
            return UNKNOWN
        calls = self.index.plain_calls(self.index.mentions.get(builder.name, ()))
        if not calls or any(map(_has_stars, calls)):
            return UNKNOWN
        given = [(builder.defaults | passed_arguments(call, builder.parameters)).get(parameter.arg) for call in calls]
        found = either([self._instance(value, depth) if value else UNKNOWN for value in given])
        return UNKNOWN if found.functions else found

    def _constructed(self, call: ast.Call, depth: int) -> Callee:
        name = last_name(call)
        if name in HOLD_LAYERS:
            members = [self._instance(argument, depth) for argument in call.args]
            if name == "Sequential":
                return replace(sequence(members), is_module=True)
            return either(members) if members else listed([])
        if isinstance(call.func, ast.Attribute) and name in GIVE_THE_OWNER:
            return self._instance(call.func.value, depth)
        imported = self.scopes.imported(call.func)
        if _WHOLE_MODEL.match(imported):
            return Callee(layers=(call,), is_module=True, gives_a_record=imported.startswith("transformers"))
        if imported.startswith("torch.nn."):
            return Callee(layers=(call,), is_module=True)
        definition = self.index.resolve(name, self.scopes.file(call))
        if definition and definition.is_class:
            return self._forward(definition)
        builders = self._called(call.func, depth - 1)
        built = [self._instance(result, depth - 1) for builder in builders.functions for result in results(builder)]
        return either(built) if built and not builders.is_module else UNKNOWN

    def _forward(self, owner: Definition) -> Callee:
        method = self.index.method(owner, "forward") or self.index.method(owner, "__call__")
        return replace(_functions([method]), is_module=method.name == "forward") if method else self._layer(owner)

    def _layer(self, owner: Definition) -> Callee:
        assert isinstance(owner.node, ast.ClassDef)
        is_layer = bool(owner.node.bases) and layer_name(owner.node) in table.LAYERS
        return Callee(layers=(owner.node,), is_module=True) if is_layer else UNKNOWN


def _has_stars(call: ast.Call) -> bool:
    return any(isinstance(each, ast.Starred) for each in call.args) or any(not each.arg for each in call.keywords)


def _functions(definitions: list[Definition]) -> Callee:
    """A class's constructor counts as unknown: it may keep whatever it is given."""
    functions = tuple(definition.node for definition in definitions if isinstance(definition.node, Function))
    return Callee(functions=functions, is_unknown=len(functions) < len(definitions) or not definitions)
