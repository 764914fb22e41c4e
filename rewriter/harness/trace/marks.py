"""Marks nodes with what their operation meant, which their names do not say in any stable way."""

from __future__ import annotations

from types import FrameType
from typing import Any

import torch

from ..reference.cuts import SUM, TOTAL
from .calls import SAMPLE
from .graph import marks_of, node_of
from .instructions import use_in
from .tensors import address

COMPARISON, EXPONENTIAL, SCALAR = "comparison", "exponential", "scalar"
COMPUTED_AS = "computed as"  # equal for two calls of one network, or one operation on weights, with the same inputs
NUMBER = "number"  # the node saved a Python number, which passes the saved-tensor hooks unseen

SUBTRACTS = {"sub", "sub_", "subtract", "rsub", "__sub__", "__isub__", "__rsub__"}
DIVIDES = {"div", "div_", "divide", "true_divide", "__truediv__", "__itruediv__", "__rtruediv__"}
DISTANCES = {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}
ADDS = {"add", "add_", "__add__", "__iadd__", "__radd__"}
PRODUCTS = {"mul", "mul_", "__mul__", "__imul__", "__rmul__"} | DIVIDES
SCALES = {"neg", "__neg__", "mean", "sum"} | PRODUCTS
SPLITS = {"unbind", "split", "chunk", "select", "__iter__"}


def mark(
    operation: str, args: Any, operands: list[torch.Tensor], result: torch.Tensor, meanings: dict[str, str | None]
) -> None:
    """`meanings` has the marks that had to be worked out before the operation."""
    marks = marks_of(result)
    trained = [operand for operand in operands if operand.requires_grad]
    if operation in SPLITS or (operation == "__getitem__" and _picks_one(args[1])):
        marks[SAMPLE] = True
    elif operation in ("exp", "exp_"):
        marks[EXPONENTIAL] = True
    elif operation in PRODUCTS and len(operands) == 1:
        marks[NUMBER] = True
    if result.numel() == 1:
        marks[SCALAR] = True
    marks.update((name, meaning) for name, meaning in meanings.items() if meaning)
    if all(operand.numel() == 1 for operand in trained):
        marks[SUM] = operation in ADDS or operation in SUBTRACTS or (operation in SCALES and len(trained) == 1)


def of_weights_alone(operation: str, arguments: list[Any], operands: list[torch.Tensor]) -> str | None:
    if not all(operand.requires_grad and node_of(operand) is None for operand in operands):
        return None
    numbers = [it for it in arguments if isinstance(it, (int, float))]
    return f"{operation}{[*map(id, operands)]}{numbers}"


def comparison_in(operation: str, operands: list[torch.Tensor]) -> str | None:
    """How two results in a graph are set against each other. Asked before the operation, which may be in place."""
    if len(operands) != 2 or not (operation in SUBTRACTS or operation in DIVIDES or operation in DISTANCES):
        return None
    left, right = operands
    if not (left.requires_grad and right.requires_grad) or left.numel() != right.numel():
        return None
    left, right = left.detach().reshape(-1).cpu().double(), right.detach().reshape(-1).cpu().double()
    if left.any() and torch.allclose(left, right, rtol=1e-3, atol=1e-6):
        return "equal"
    return "ratio" if operation in DIVIDES else "difference"


def total_in(operation: str, args: Any, frame: FrameType | None) -> str | None:
    """The variable, if this is `total += loss` on a total that began at zero, or `total /= n` on one."""
    is_arithmetic = (operation in ADDS or operation in PRODUCTS) and all(map(_is_one_number, args))
    name = use_in(frame).target if is_arithmetic else None
    if name is None:
        return None
    for value in args[:2]:
        if isinstance(value, torch.Tensor) and value.requires_grad:
            if node_of(value) is not None and marks_of(value).get(TOTAL) == name:
                return name
        elif operation in ADDS and value == 0:
            return name
    return None


def _is_one_number(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.numel() == 1 and value.layout == torch.strided and bool(address(value))
    return isinstance(value, (int, float))


def _picks_one(index: object) -> bool:
    return any(isinstance(item, int) for item in (index if isinstance(index, tuple) else (index,)))
