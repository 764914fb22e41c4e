"""Torch's operations, sorted as stand-ins imitate them: by what they save, and whether they share memory."""

from __future__ import annotations

from ....tables import operations as table
from ....tables.operations import Saves, words


def _saving(*kinds: Saves) -> frozenset[str]:
    return frozenset(name for name, saves in table.OPERATIONS.items() if saves in kinds).difference(ARITHMETIC)


ARITHMETIC = {
    "add": "add",
    "sub": "sub",
    "subtract": "sub",
    "mul": "mul",
    "multiply": "mul",
    "div": "div",
    "divide": "div",
    "true_divide": "div",
}

PRODUCTS = _saving(table.CROSSWISE) | words("ger tensordot bilinear kron cross spmm")
"""Each factor is saved if another one needs a gradient."""

SAVE_INPUT = _saving(table.FIRST, table.ALL) - {"where", "embedding"}
SAVE_INPUT |= words("min max conv_transpose1d conv_transpose3d instance_norm")
SAVE_OUTPUT = _saving(table.OUTPUT)
SAVE_BOTH = _saving(table.FIRST_AND_OUTPUT) | {"scaled_dot_product_attention"}
SAVE_NOTHING = words("repeat tile repeat_interleave pad flip roll cumsum interpolate upsample tril triu pixel_shuffle")
SAVE_INDEX = words("index_select masked_select masked_fill where embedding scatter scatter_add index_add index_put")
"""Linear in what needs a gradient; the mask or the index is saved."""

REDUCTIONS = words("sum mean nansum nanmean")
STACKS = words("stack vstack row_stack")
JOINS = words("cat concat concatenate hstack")
WITH_INDICES = words("max min median mode")
ALWAYS_WITH_INDICES = words("sort topk kthvalue")

SAME_TENSOR = words("to cuda cpu float double half bfloat16 type type_as pin_memory share_memory_ contiguous astype")
RESHAPES = words(
    "view view_as reshape reshape_as squeeze unsqueeze flatten unflatten expand expand_as broadcast_to ravel"
)
EXPANSIONS = words("expand expand_as broadcast_to")
REORDERS = words("t transpose permute narrow select movedim swapaxes diagonal")
SPLITS = words("chunk split unbind tensor_split")
COPIES = words("clone copy")
LEAVE_TORCH = words("item numpy tolist")
CAST_TO_INTEGERS = words("long int short byte bool")
NO_GRADIENT = words(
    """argmax argmin argsort nonzero one_hot unique bincount count_nonzero any all eq ne lt le gt ge equal allclose
    logical_and logical_or logical_not bitwise_and bitwise_or bitwise_not bitwise_xor floor_divide remainder"""
)

FILLED = {"zeros": 0.0, "empty": 0.0, "ones": 1.0, "full": 0.7, "zero": 0.0, "fill": 0.7}
PATTERNS = words("arange linspace logspace eye range tril_indices triu_indices")
RANDOM = words("rand randn randint randperm normal uniform bernoulli multinomial poisson exponential random")
DROPOUTS = words("dropout dropout1d dropout2d dropout3d alpha_dropout gumbel_softmax")
SIZES = words("size dim ndimension numel nelement")

METHODS = frozenset(ARITHMETIC).union(
    *(PRODUCTS, SAVE_INPUT, SAVE_OUTPUT, SAVE_BOTH, SAVE_NOTHING, SAVE_INDEX, REDUCTIONS, ALWAYS_WITH_INDICES),
    *(SAME_TENSOR, RESHAPES, REORDERS, SPLITS, COPIES, LEAVE_TORCH, CAST_TO_INTEGERS, NO_GRADIENT, SIZES),
    words("detach backward requires_grad neg new new_zeros new_ones new_full new_empty new_tensor"),
    words("zero fill normal uniform"),
)
"""Names that, called on an unknown, show it to be a tensor or an array."""
