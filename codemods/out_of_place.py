"""Computes a new tensor where the code wrote into an old one.

## Why

Many operations keep an operand or their result for the backward: `tanh` and `relu` their result, `*` and
`Linear` their input. A later write destroys what they kept. torch also refuses a write to a parameter's alias or
to one of the views from `chunk`, and does not notice one made through NumPy.

| Before | After |
|---|---|
| `x += y` | `x = x + y`, with parentheses or a cast where the meaning needs them |
| `x.add_(y)`, `f(x).unsqueeze_(0)` | `x = x.add(y)`, `f(x).unsqueeze(0)` |
| `nn.Dropout(p, inplace=True)` | `nn.Dropout(p)`, where the layer is built |
| `torch.add(a, b, out=c)` | `c = torch.add(a, b)` |

## Example

```diff
 import torch

 layer = torch.nn.Linear(3, 3)
 optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
 for x in torch.randn(5, 8, 3):
     h = torch.tanh(layer(x))
-    h += x
+    h = h + x
     optimizer.zero_grad()
     h.square().mean().backward()
     optimizer.step()
```

## What changes in training

Nothing (relation `same`), at the cost of one more tensor. Other names for the old tensor would no longer see the
write, so this repair is made only where the source shows that there are none: the tensor has not been stored, viewed
under a name that is read later, or handed to unknown code, and no caller reads it afterwards. Otherwise `clone-saved`
keeps the write. The result is cast back unless the operand is a number, a mask, or has the model's dtype.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File
from codemods.syntax.uses import callee, calls, dotted, keyword, root
from rewriter.protocol.hazard import Hazard, Write

LOOSEST_FIRST = (("|",), ("^",), ("&",), ("<<", ">>"), ("+", "-"), ("*", "/", "//", "%", "@"), ("**",))
BINDING = {symbol: rank for rank, symbols in enumerate(LOOSEST_FIRST) for symbol in symbols}
LOOSER_THAN_ARITHMETIC = (cst.IfExp, cst.Comparison, cst.BooleanOperation, cst.Lambda, cst.Tuple, cst.NamedExpr)
ONLY_IN_PLACE = {"fill_diagonal_", "normal_", "uniform_", "random_", "exponential_", "bernoulli_", "resize_", "set_"}
PROMOTING = {"add_", "sub_", "mul_", "div_", "pow_", "addcmul_", "addcdiv_", "clamp_", "clip_", "atan2_", "remainder_"}
NOT_WRITES = {"requires_grad_", "detach_"}
TORCH_MODULES = re.compile(r"torch|th|T|F|(torch\.)?nn\.functional")


def applies(hazard: Hazard) -> bool:
    return not hazard.is_stale and bool(hazard.changed) and not hazard.write.is_update


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    built = [
        (code.file(frame.file), node)
        for frame in reversed(hazard.write.module)
        for node in code.file(frame.file).operations(frame)
        if isinstance(node, cst.Call) and callee(node) != "__init__"
    ]
    if built and (onlooker := code.facts().onlooker_of_layer(built[0][0].frame(built[0][1]))):
        code.declined.append(f"the write must stay, because the tensor {onlooker.how}")
        return
    for file, call in built:
        yield from _without_flag(file, call, positional=True)
    file = code.file(hazard.changed[-1].file)

    def is_private(target: cst.BaseExpression, *, is_rebound: bool) -> bool:
        rebound = (dotted(root(target)) or "") if is_rebound else ""
        # torch has never let anyone see a recorded write to a parameter.
        is_alias = hazard.write.is_weight and (isinstance(target, cst.Name) or _is_leaf(file, target, hazard, code))
        is_refused = hazard.kind == "view-write"
        onlooker = None if is_alias else code.facts().onlooker(file.frame(target), rebound, is_refused=is_refused)
        code.declined.extend(
            [f"the write must stay, because `{file.source(target)}` {onlooker.how}"] if onlooker else []
        )
        return onlooker is None

    for node in file.operations(hazard.changed[-1]):
        parent = file.parent(node)
        if isinstance(parent, cst.AugAssign) and node is parent.target:
            node = parent
        if isinstance(node, cst.AugAssign) and is_private(node.target, is_rebound=True):
            yield from _expanded(Edit(file), node, hazard.write, code)
        elif isinstance(node, cst.Call):
            is_flagged = keyword(node, "inplace") or any(dotted(a.value) in ("True", "inplace") for a in node.args)
            if is_flagged and is_private(node.args[0].value, is_rebound=isinstance(parent, cst.Expr)):
                yield from _without_flag(file, node, positional=not hazard.write.module)
            if (out := keyword(node, "out")) and is_private(out.value, is_rebound=isinstance(parent, cst.Expr)):
                yield from _without_out(file, node, out)
            yield from _without_underscore(Edit(file), node, hazard.write, code, is_private)
    for file, call in built[:1]:
        yield from _flag_turned_off(file, call)


def _is_leaf(file: File, target: cst.BaseExpression, hazard: Hazard, code: Code) -> bool:
    return hazard.write.is_option and code.facts().is_leaf(file.frame(target))


def _needs_cast(
    file: File, target: cst.BaseExpression, operands: list[cst.BaseExpression], write: Write, code: Code
) -> bool:
    name, was_number = file.source(target), write.takes_numbers and not write.is_numpy
    return write.promotes or any(code.facts().may_promote(file.frame(o), name, was_number=was_number) for o in operands)


def _flag_turned_off(file: File, call: cst.Call) -> Iterator[Candidate]:
    """For a layer whose flag is set out of sight, by `partial` or a default."""
    if keyword(call, "inplace") is None and not any(argument.star for argument in call.args):
        edit = Edit(file)
        edit.add_argument(call, "inplace=False")
        yield Candidate(edit.texts(), f"Let `{file.source(call.func)}` work out of place.")


def _expanded(edit: Edit, statement: cst.AugAssign, write: Write, code: Code) -> Iterator[Candidate]:
    file = edit.file
    is_cast = _needs_cast(file, statement.target, [statement.value], write, code)
    has_no_cast = write.is_numpy or code.facts().may_be_number(file.frame(statement.target))
    if _through_data(file, statement.target) or (is_cast and has_no_cast):
        return
    if code.facts().may_be_a_list(file.frame(statement.target)):
        code.declined.append(f"`{file.source(statement.target)}` may also be a list, which `+=` extends")
        return
    _evaluate_once(edit, statement)
    target = edit.piece(statement.target)
    symbol = file.source(statement.operator).strip(" \t\\\n").removesuffix("=")
    opening, closing = ("(", ")") if _needs_parentheses(file, statement.value, symbol) else ("", "")
    if is_cast:
        closing += f").to({target}.dtype)"
    start, end = file.outer_span(statement.target)[1], file.outer_span(statement.value)[0]
    edit.splice(start, end, f" = {'(' if is_cast else ''}{target} {symbol} {opening}")
    edit.surround(statement.value, "", closing)
    texts = edit.texts()
    if code.protect_from_ruff and not is_cast:
        added = texts[file.name].count("\n") - file.text.count("\n")
        texts[file.name] = _with_noqa(texts[file.name], file.line_range(statement)[0] + max(added, 0))
    yield Candidate(texts, f"Compute `{target}` out of place instead of with `{symbol}=`.")


def _evaluate_once(edit: Edit, statement: cst.AugAssign) -> None:
    """The target is about to be written twice, so calls in it get a name first."""
    named: list[cst.Call] = []
    for call in calls(statement.target):
        if callee(call) not in ("len", "str", "int") and not any(edit.file.contains(outer, call) for outer in named):
            name = edit.file.unused("key" + "_" * len(named), statement)
            edit.insert_before(statement, f"{name} = {edit.file.source(call)}")
            edit.replace(call, name)
            named.append(call)


def _needs_parentheses(file: File, value: cst.BaseExpression, symbol: str) -> bool:
    if value.lpar:
        return False
    if isinstance(value, cst.BinaryOperation):
        return BINDING[file.source(value.operator).strip(" \t\\\n")] <= BINDING[symbol]
    is_not = isinstance(value, cst.UnaryOperation) and isinstance(value.operator, cst.Not)
    return is_not or isinstance(value, LOOSER_THAN_ARITHMETIC)


def _with_noqa(text: str, number: int) -> str:
    lines = text.split("\n")
    while lines[number - 1].endswith("\\"):
        number += 1
    line = lines[number - 1]
    merged, count = re.subn(r"#\s*noqa:\s*", r"\g<0>PLR6104, ", line, count=1)
    lines[number - 1] = merged if count else f"{line}  # noqa: PLR6104"
    return "\n".join(lines)


def _without_flag(file: File, call: cst.Call, *, positional: bool) -> Iterator[Candidate]:
    flag = keyword(call, "inplace")
    if flag is None and positional:
        flag = next((a for a in call.args[-1:] if a.keyword is None and dotted(a.value) in ("True", "inplace")), None)
    if flag is None:
        return
    summary = f"Let `{file.source(call.func)}` work out of place."
    dropped = Edit(file)
    dropped.drop_argument(call, flag)
    if isinstance(file.parent(call), cst.Expr) and call.args[0] is not flag:
        dropped.surround(call, f"{file.source(call.args[0].value)} = ", "")
    yield Candidate(dropped.texts(), summary)
    if isinstance(file.parent(call), cst.Expr):
        return
    turned_off = Edit(file)  # for a builder whose own default is True
    turned_off.replace(flag.value, "False")
    yield Candidate(turned_off.texts(), summary)


def _without_out(file: File, call: cst.Call, out: cst.Arg) -> Iterator[Candidate]:
    edit = Edit(file)
    edit.drop_argument(call, out)
    if isinstance(file.parent(call), cst.Expr):
        edit.surround(call, f"{file.source(out.value)} = ", "")
    yield Candidate(edit.texts(), f"Assign the result of `{file.source(call.func)}` instead of passing `out=`.")


def _without_underscore(
    edit: Edit, call: cst.Call, write: Write, code: Code, is_private: Callable[..., bool]
) -> Iterator[Candidate]:
    file = edit.file
    if not _is_underscored(call):
        return
    # In `x.mul_(a).add_(b)` every call writes to `x`.
    while (
        isinstance(outer := file.parent(file.parent(call)), cst.Call)
        and _is_underscored(outer)
        and outer.func is file.parent(call)
    ):
        call = outer
    chain = [call]
    while (
        isinstance(func := chain[-1].func, cst.Attribute)
        and isinstance(func.value, cst.Call)
        and _is_underscored(func.value)
    ):
        chain.append(func.value)
    first = chain[-1]
    target = first.func.value if isinstance(first.func, cst.Attribute) else None
    if target is None or TORCH_MODULES.fullmatch(dotted(target) or ""):
        target = first.args[0].value if first.args else None
    if target is None or _through_data(file, target) or any(callee(link) in ONLY_IN_PLACE for link in chain):
        return
    if not is_private(target, is_rebound=isinstance(file.parent(call), cst.Expr)):
        return
    operands = [a.value for link in chain if callee(link) in PROMOTING for a in link.args if a.value is not target]
    is_cast = bool(operands) and _needs_cast(file, target, operands, write, code)
    if is_cast and any(calls(target)):
        return
    if isinstance(file.parent(call), cst.Expr):
        if not isinstance(target, cst.Name | cst.Attribute | cst.Subscript) or any(calls(target)):
            return
        edit.surround(call, f"{file.source(target)} = ", "")
    for link in chain:
        replacement = _filled(edit, link, file.source(target)) if link is first else None
        if replacement is not None:
            edit.replace(link, replacement)
        elif isinstance(link.func, cst.Attribute):
            edit.replace(link.func.attr, callee(link).removesuffix("_"))
    if is_cast:
        edit.call_method(call, f"to({file.source(target)}.dtype)")
    yield Candidate(edit.texts(), f"Use the out-of-place form of `{callee(first)}`.")


def _filled(edit: Edit, call: cst.Call, target: str) -> str | None:
    """For the methods that have no namesake without the underscore."""
    values = [edit.file.source(arg.value) for arg in call.args]
    if callee(call) == "zero_":
        return f"{edit.torch('zeros_like')}({target})"
    if callee(call) == "fill_" and values:
        return f"{edit.torch('full_like')}({target}, {values[0]})"
    if callee(call) == "copy_" and values:
        return f"{edit.torch('empty_like')}({target}).copy_({values[0]})"
    return None


def _is_underscored(call: cst.Call) -> bool:
    name = callee(call)
    return name.endswith("_") and not name.endswith("__") and name not in NOT_WRITES


def _through_data(file: File, target: cst.BaseExpression) -> bool:
    """Such a write is hidden from autograd on purpose, and rebinding `.data` would hide it still."""
    source = file.source(target)
    return bool(re.search(r"\.data\b", source)) and not re.fullmatch(r"self\.data\b.*", source)


CODEMOD = Codemod("out-of-place", 10, "same", applies, propose)
