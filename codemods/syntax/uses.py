"""Which variables a statement reads and writes, and what else it does. A variable is `x` or `self.x`."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator

import libcst as cst

from codemods.syntax.file import walk

FILLS = {"append", "extend", "insert", "add_module"}
_NAMESPACE = re.compile(r"self|(torch|F|nn|init)(\.\w+)*")
EFFECTS = re.compile(
    r"step|next|print|pop\w*|put\w*|push|write\w*|backward|zero_grad|save\w*|reset|send|input|render|clear"
    r"|add_(scalar|image|histogram|text)\w*|log_(metric|dict)\w*|info|debug|warning|update"
)


def dotted(node: cst.CSTNode) -> str | None:
    """`a.b.c` for a name or a chain of attributes, else None."""
    if isinstance(node, cst.Name):
        return node.value
    if isinstance(node, cst.Attribute) and (base := dotted(node.value)):
        return f"{base}.{node.attr.value}"
    return None


def root(node: cst.BaseExpression) -> cst.BaseExpression:
    """The variable under subscripts and method calls: `self.x` for `self.x[0].t()`."""
    while True:
        if isinstance(node, cst.Subscript):
            node = node.value
        elif isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
            node = node.func.value
        elif isinstance(node, cst.Attribute) and (node.attr.value in ("data", "T") or dotted(node) is None):
            node = node.value
        else:
            return node


def callee(node: cst.CSTNode) -> str:
    """The last name of what a call calls, else nothing."""
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Name | cst.Attribute):
        return (node.func if isinstance(node.func, cst.Name) else node.func.attr).value
    return ""


def written_by(node: cst.CSTNode) -> cst.BaseExpression | None:
    """The variable that an operation writes to, if it is spelled as a write: `x` for `x[0] += 1` or `relu_(x)`."""
    if isinstance(node, cst.AugAssign | cst.AssignTarget):
        return root(node.target)
    if not isinstance(node, cst.Call):
        return None
    if out := keyword(node, "out"):
        return root(out.value)
    if not callee(node).endswith("_") and not keyword(node, "inplace"):
        return None
    is_function = isinstance(node.func, cst.Name) or _NAMESPACE.fullmatch(dotted(root(node)) or "")
    return root(node.args[0].value if is_function and node.args else node)


def calls(node: cst.CSTNode) -> Iterator[cst.Call]:
    return (inner for inner in walk(node) if isinstance(inner, cst.Call))


def keyword(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if arg.keyword is not None and arg.keyword.value == name), None)


def loads(node: cst.CSTNode) -> Iterator[cst.Name | cst.Attribute]:
    """Each name and chain of attributes that is read, longest first."""
    if isinstance(node, cst.AssignTarget | cst.AsName):
        for target in _targets(node.target if isinstance(node, cst.AssignTarget) else node.name):
            yield from loads(target) if isinstance(target, cst.Subscript) else ()
    elif isinstance(node, cst.Name | cst.Attribute):
        if dotted(node):
            yield node
        if isinstance(node, cst.Attribute):
            yield from loads(node.value)
    else:
        for child in node.children:
            is_label = isinstance(node, cst.Arg) and child is node.keyword
            if not is_label and not (isinstance(node, cst.For | cst.CompFor) and child is node.target):
                yield from loads(child)


@functools.lru_cache(maxsize=4096)
def reads(node: cst.CSTNode) -> frozenset[str]:
    return frozenset(filter(None, map(dotted, loads(node))))


@functools.lru_cache(maxsize=4096)
def writes(node: cst.CSTNode) -> frozenset[str]:
    """What is bound, or changed by item assignment, `append` or an underscore method."""
    found: list[cst.BaseExpression] = []
    for inner in walk(node):
        if isinstance(inner, cst.AssignTarget | cst.AugAssign | cst.AnnAssign | cst.For | cst.NamedExpr):
            found += _targets(inner.target)
        elif isinstance(inner, cst.AsName):
            found += _targets(inner.name)
        elif isinstance(inner, cst.Expr) and (callee(inner.value) in FILLS or _writes_receiver(inner.value)):
            found.append(inner.value)
    return frozenset(filter(None, (dotted(root(target)) for target in found)))


def targets(loop: cst.For | cst.While) -> list[str]:
    """The variables that a loop's header binds."""
    return [dotted(target) or "" for target in _targets(loop.target)] if isinstance(loop, cst.For) else []


def has_effects(node: cst.CSTNode, own: Iterable[str] = ()) -> bool:
    """Would running it twice do more than compute? Filling a list among `own` does not count."""
    own = set(own)
    for inner in walk(node):
        if isinstance(inner, cst.AugAssign) and "." in (dotted(root(inner.target)) or ""):
            return True
        if isinstance(inner, cst.Global | cst.Nonlocal | cst.Yield | cst.Await):
            return True
        if isinstance(inner, cst.Call):
            if EFFECTS.fullmatch(callee(inner)) or dotted(inner.func) in ("self.log", "wandb.log"):
                return True
            if callee(inner) in FILLS and dotted(root(inner)) not in own:
                return True
    return False


def _writes_receiver(call: cst.BaseExpression) -> bool:
    return callee(call).endswith("_") and not callee(call).startswith("clip_grad")


def _targets(target: cst.BaseExpression) -> list[cst.BaseExpression]:
    if isinstance(target, cst.Tuple | cst.List):
        return [inner for element in target.elements for inner in _targets(element.value)]
    return [target]
