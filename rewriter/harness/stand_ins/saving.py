"""Torch's operations, by what they save for backward and whether their result shares memory."""

from __future__ import annotations


def names(words: str) -> frozenset[str]:
    return frozenset(words.split())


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

PRODUCTS = names("matmul mm bmm mv dot einsum outer ger tensordot linear bilinear kron cross spmm")
"""Each factor is saved if another one needs a gradient."""

SAVE_INPUT = names(
    """pow square log log1p log2 log10 abs sin cos acos asin atan atan2 sinh cosh erf relu6 leaky_relu elu selu celu
    gelu silu mish softplus hardtanh hardswish hardsigmoid logsigmoid prelu clamp clamp_min clamp_max clip min max
    minimum maximum var normalize gather max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d batch_norm layer_norm group_norm
    instance_norm grid_sample mse_loss smooth_l1_loss huber_loss nll_loss binary_cross_entropy
    binary_cross_entropy_with_logits"""
)
SAVE_OUTPUT = names("exp expm1 sqrt rsqrt reciprocal tan tanh sigmoid relu softmax log_softmax")
SAVE_BOTH = names("logsumexp cumprod prod amax amin norm std scaled_dot_product_attention")
SAVE_OUTPUT_IN_PLACE = names("leaky_relu elu selu celu")
SAVE_NOTHING = names("repeat tile repeat_interleave pad flip roll cumsum interpolate upsample tril triu pixel_shuffle")
SAVE_INDEX = names("index_select masked_select masked_fill where embedding scatter scatter_add index_add index_put")
"""Linear in what needs a gradient; the mask or the index is saved."""

REDUCTIONS = names("sum mean nansum nanmean")
STACKS = names("stack vstack row_stack")
JOINS = names("cat concat concatenate hstack")
WITH_INDICES = names("max min median mode")
ALWAYS_WITH_INDICES = names("sort topk kthvalue")

SAME_TENSOR = names("to cuda cpu float double half bfloat16 type type_as pin_memory share_memory_ contiguous astype")
RESHAPES = names(
    "view view_as reshape reshape_as squeeze unsqueeze flatten unflatten expand expand_as broadcast_to ravel"
)
EXPANSIONS = names("expand expand_as broadcast_to")
REORDERS = names("t transpose permute narrow select movedim swapaxes diagonal")
SPLITS = names("chunk split unbind tensor_split")
COPIES = names("clone copy")
LEAVE_TORCH = names("item numpy tolist")
CAST_TO_INTEGERS = names("long int short byte bool")
NO_GRADIENT = names(
    """argmax argmin argsort nonzero one_hot unique bincount count_nonzero any all eq ne lt le gt ge equal allclose
    logical_and logical_or logical_not bitwise_and bitwise_or bitwise_not bitwise_xor floor_divide remainder"""
)

FILLED = {"zeros": 0.0, "empty": 0.0, "ones": 1.0, "full": 0.7, "zero": 0.0, "fill": 0.7}
PATTERNS = names("arange linspace logspace eye range tril_indices triu_indices")
RANDOM = names("rand randn randint randperm normal uniform bernoulli multinomial poisson exponential random")
DROPOUTS = names("dropout dropout1d dropout2d dropout3d alpha_dropout gumbel_softmax")
SIZES = names("size dim ndimension numel nelement")

METHODS = frozenset(ARITHMETIC).union(
    *(PRODUCTS, SAVE_INPUT, SAVE_OUTPUT, SAVE_BOTH, SAVE_NOTHING, SAVE_INDEX, REDUCTIONS, ALWAYS_WITH_INDICES),
    *(SAME_TENSOR, RESHAPES, REORDERS, SPLITS, COPIES, LEAVE_TORCH, CAST_TO_INTEGERS, NO_GRADIENT, SIZES),
    names("detach backward requires_grad neg new new_zeros new_ones new_full new_empty new_tensor"),
    names("zero fill normal uniform"),
)
"""Names that, called on an unknown, show it to be a tensor or an array."""
