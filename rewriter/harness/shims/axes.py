"""The axis patterns of einops, for where it is missing. Like einops, they give a view wherever a reshape can."""

from __future__ import annotations

import math
import re
from typing import Any

import torch

_REDUCTIONS = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax, "min": torch.amin}


def rearrange(tensor: Any, pattern: str, **sizes: int) -> torch.Tensor:
    return reduce(tensor, pattern, None, **sizes)


def reduce(tensor: Any, pattern: str, reduction: str | None, **sizes: int) -> torch.Tensor:
    result: torch.Tensor = torch.stack(list(tensor)) if isinstance(tensor, (list, tuple)) else tensor
    left, right = pattern.split("->")
    spare = [f"…{i}" for i in range(result.dim() - len(_groups(left, [], "left")))]
    before, after = _groups(left, spare, "left"), _groups(right, spare, "right")
    if len(before) != result.dim():
        raise ValueError(f"Wrong shape: expected {len(before)} dims, got {result.dim()}")
    for name in (name for group in before + after for name in group if name[0].isdigit()):
        sizes[name] = int(name.partition("@")[0])
    for axis, group in enumerate(before):
        known = math.prod(sizes.get(name, 1) for name in group)
        sizes.update({name: result.shape[axis] // known for name in group if name not in sizes})
    names = [name for group in before for name in group]
    wanted = [name for group in after for name in group]
    result = result.reshape([sizes[name] for name in names])
    if dropped := [axis for axis, name in enumerate(names) if name not in wanted]:
        result = _REDUCTIONS[str(reduction)](result, dropped)  # type: ignore[operator]
    kept = [name for name in names if name in wanted]
    result = result.permute([kept.index(name) for name in wanted if name in kept])
    if len(kept) < len(wanted):
        result = result.reshape([sizes[name] if name in kept else 1 for name in wanted])
        result = result.expand([sizes[name] for name in wanted])
    return result.reshape([math.prod(sizes[name] for name in group) for group in after])


def _groups(side: str, spare: list[str], label: str) -> list[list[str]]:
    """The elementary axes in each dimension. `spare` stands for the ellipsis; a number gets a name of its own."""
    side = re.sub(r"\b1\b(?![^(]*\))", "()", side)
    side = re.sub(r"\b\d+\b", lambda match: "" if match[0] == "1" else f"{match[0]}@{label}{match.start()}", side)
    side = side.replace("...", " ".join(spare))
    return [[single] if single else group.split() for group, single in re.findall(r"\(([^)]*)\)|([^\s()]+)", side)]


class Rearrange(torch.nn.Module):
    def __init__(self, pattern: str, reduction: str | None = None, **sizes: int) -> None:
        super().__init__()
        self.pattern, self.reduction, self.sizes = pattern, reduction, sizes

    def forward(self, tensor: torch.Tensor) -> torch.Tensor:
        return reduce(tensor, self.pattern, self.reduction, **self.sizes)
