"""The outline of a driver that the user can finish, for code that no driver of ours could run."""

from __future__ import annotations

from pathlib import PurePosixPath

from rewriter.index.calls import ENTRY_METHODS, trains
from rewriter.index.definitions import Definition, Index
from rewriter.scan.suspect import Suspect

_LOOP = "for _ in range(3):"


def skeleton(index: Index, suspect: Suspect) -> list[str]:
    """Lines of Python with `...` for each argument. Nothing for code that cannot be imported and called."""
    site = (suspect.changed if suspect.fault == "overwritten" else suspect.backward) or suspect.site
    function, parts = index.around(site.file, site.line), PurePosixPath(site.file).with_suffix("").parts
    if function is None or not site.file.endswith(".py") or not all(map(str.isidentifier, parts)):
        return []
    owner = function if function.is_class else function.owner
    lines = ["import torch", f"from {'.'.join(parts).removesuffix('.__init__')} import {(owner or function).name}"]
    callee = function.name
    if owner is not None:
        lines.append(f"model = {owner.name}({_arguments(index.method(owner, '__init__'))})")
        if function.is_class or function.name == "__init__":
            function = index.method(owner, ENTRY_METHODS[0]) or function
        callee = "model" if function.name in ENTRY_METHODS else f"model.{function.name}"
    if function.is_class or function.name == "__init__":
        return []
    call = f"{callee}({_arguments(function)})"
    if trains(function.node):
        return [*lines, _LOOP, f"    {call}"]
    if owner is None:
        lines.append("model = torch.nn.Linear(..., ...)  # pass its output below")
    body = ["optimizer.zero_grad()", f"{call}.sum().backward()", "optimizer.step()"]
    return [*lines, "optimizer = torch.optim.SGD(model.parameters(), lr=0.01)", _LOOP, *(f"    {s}" for s in body)]


def _arguments(function: Definition | None) -> str:
    names = [name for name in function.parameters if name not in function.defaults] if function else []
    return ", ".join(f"{name}=..." for name in names)
