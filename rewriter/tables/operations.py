"""What torch's operations and layers save for backward. A test holds these tables against the installed torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Saves:
    first: bool = False
    others: bool = False
    """The tensor arguments after the first."""
    output: bool = False
    crosswise: bool = False
    """Each argument, but only if another one needs a gradient."""
    internal: bool = False
    """Tensors of its own, which no one can write but a backward frees."""

    @property
    def anything(self) -> bool:
        return self.first or self.others or self.output or self.crosswise or self.internal


NOTHING = Saves()
FIRST = Saves(first=True)
OTHERS = Saves(others=True)
OUTPUT = Saves(output=True)
ALL = Saves(first=True, others=True)
FIRST_AND_OUTPUT = Saves(first=True, output=True)
CROSSWISE = Saves(crosswise=True)
INTERNAL = Saves(internal=True)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


OPERATIONS: dict[str, Saves] = {
    name: saves
    for saves, names in (
        (NOTHING, "add sub neg sum mean cumsum clone repeat tile cat concat stack hstack vstack pad flip roll"),
        (NOTHING, "tril triu interpolate double half bfloat16"),
        (OUTPUT, "exp expm1 exp2 sqrt rsqrt reciprocal tan tanh sigmoid relu softmax log_softmax softmin inverse"),
        (FIRST, "log log1p log2 log10 abs sin cos asin acos atan sinh cosh atanh erf square pow var"),
        (FIRST, "relu6 leaky_relu elu selu celu gelu silu mish softplus hardtanh hardswish hardsigmoid logsigmoid glu"),
        (FIRST, "clamp clip clamp_min clamp_max normalize nan_to_num layer_norm group_norm batch_norm"),
        (FIRST, "max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d"),
        (FIRST_AND_OUTPUT, "logsumexp cumprod prod amax amin norm std"),
        (CROSSWISE, "mul matmul mm bmm mv dot outer einsum linear"),
        (ALL, "div atan2 maximum minimum gather prelu grid_sample conv1d conv2d conv3d conv_transpose2d"),
        (ALL, "mse_loss smooth_l1_loss huber_loss nll_loss binary_cross_entropy binary_cross_entropy_with_logits"),
        (OTHERS, "masked_fill index_select cross_entropy"),
        (INTERNAL, "sort topk dropout dropout2d l1_loss"),
        (ALL, "kl_div cosine_similarity"),
        (Saves(first=True, others=True, output=True), "cdist"),
    )
    for name in names.split()
}
# Their first argument is a mask or an index, which needs no gradient itself.
OPERATIONS |= {"where": FIRST, "embedding": FIRST}

RARER_OPERATIONS: dict[str, Saves] = {
    name: saves
    for saves, names in (
        (OUTPUT, "inv cholesky"),
        (FIRST, "asinh acosh erfc logit lgamma digamma softsign matrix_exp rms_norm"),
        (FIRST, "instance_norm adaptive_max_pool2d"),
        (FIRST_AND_OUTPUT, "vector_norm det logcumsumexp"),
        (ALL, "logaddexp xlogy cross conv_transpose1d conv_transpose3d"),
        (OTHERS, "addmm baddbmm addcmul addcdiv"),
        (Saves(first=True, others=True, output=True), "hypot scaled_dot_product_attention"),
    )
    for name in names.split()
}
"""Only the scan reads these."""

SAVE_OUTPUT_IN_PLACE = words("leaky_relu elu selu celu")
"""With `inplace=True` these save their output; those that need their input keep a copy of it instead."""

INPLACE_POSITION = {
    **dict.fromkeys(words("relu relu6 selu silu mish hardswish hardsigmoid"), 1),
    **dict.fromkeys(words("leaky_relu elu celu"), 2),
    **dict.fromkeys(words("dropout dropout2d hardtanh"), 3),
}

VIEWS = words("view view_as squeeze unsqueeze narrow select detach unflatten")
STRIDED_VIEWS = words("t transpose permute swapaxes movedim expand expand_as diagonal unfold")
VIEWS_IF_CONTIGUOUS = words("reshape reshape_as flatten contiguous ravel")
SIBLING_VIEWS = words("chunk split unbind")

WITHOUT_GRADIENT = words(
    "argmax argmin argsort eq ne gt ge lt le long int bool byte nonzero any all isnan isinf isfinite multinomial "
    "one_hot bincount logical_and logical_or logical_not bernoulli unique"
)
FACTORIES = words(
    "zeros ones empty full rand randn randint randperm arange linspace eye tensor normal "
    "zeros_like ones_like empty_like full_like rand_like randn_like randint_like "
    "new new_zeros new_ones new_empty new_full new_tensor "
    "Tensor FloatTensor DoubleTensor HalfTensor LongTensor IntTensor BoolTensor ByteTensor"
)
PLAIN_RESULTS = words("size dim numel nelement item tolist stride ndimension is_contiguous data_ptr element_size")


@dataclass(frozen=True)
class LayerKind:
    operation: str
    saves: Saves
    weight: Literal["none", "unsaved", "for-input", "saved"] = "none"
    """Whether it has a weight, and saves it always or only when its input needs a gradient."""
    inplace_position: int | None = None
    returns: Literal["tensor", "input", "pair", "pair-of-state"] = "tensor"


def _layers(names: str, kind: LayerKind) -> dict[str, LayerKind]:
    return dict.fromkeys(names.split(), kind)


def _functional(**operations: str) -> dict[str, LayerKind]:
    """Layers that only call a function. Their constructors take its options in order, less the input."""
    return {
        layer: LayerKind(
            name, OPERATIONS[name], "none", INPLACE_POSITION[name] - 1 if name in INPLACE_POSITION else None
        )
        for layer, name in operations.items()
    }


LAYERS: dict[str, LayerKind] = {
    **_functional(ReLU="relu", ReLU6="relu6", LeakyReLU="leaky_relu", ELU="elu", SELU="selu", CELU="celu"),
    **_functional(GELU="gelu", SiLU="silu", Mish="mish", Softplus="softplus", Hardtanh="hardtanh", GLU="glu"),
    **_functional(Hardswish="hardswish", Hardsigmoid="hardsigmoid", LogSigmoid="logsigmoid"),
    **_functional(Sigmoid="sigmoid", Tanh="tanh", Softmax="softmax", LogSoftmax="log_softmax"),
    **_functional(MaxPool1d="max_pool1d", MaxPool2d="max_pool2d", MaxPool3d="max_pool3d"),
    **_functional(AvgPool1d="avg_pool1d", AvgPool2d="avg_pool2d", AvgPool3d="avg_pool3d"),
    **_functional(MSELoss="mse_loss", SmoothL1Loss="smooth_l1_loss", HuberLoss="huber_loss", L1Loss="l1_loss"),
    **_functional(NLLLoss="nll_loss", CrossEntropyLoss="cross_entropy", KLDivLoss="kl_div"),
    **_functional(BCELoss="binary_cross_entropy", BCEWithLogitsLoss="binary_cross_entropy_with_logits"),
    **_functional(Upsample="interpolate", ZeroPad2d="pad"),
    **_layers("Dropout Dropout1d Dropout2d Dropout3d", LayerKind("dropout", INTERNAL, "none", 1)),
    **_layers("ReflectionPad2d ReplicationPad2d", LayerKind("pad", FIRST)),
    **_layers("InstanceNorm1d InstanceNorm2d InstanceNorm3d", LayerKind("instance_norm", FIRST)),
    **_layers("Identity Flatten Unflatten", LayerKind("view", NOTHING, returns="input")),
    **_layers("Linear", LayerKind("linear", FIRST, "for-input")),
    **_layers("Conv1d Conv2d Conv3d", LayerKind("convolution", FIRST, "saved")),
    **_layers("ConvTranspose1d ConvTranspose2d ConvTranspose3d", LayerKind("convolution", FIRST, "saved")),
    **_layers("BatchNorm1d BatchNorm2d BatchNorm3d", LayerKind("batch_norm", FIRST, "saved")),
    **_layers("LayerNorm", LayerKind("layer_norm", FIRST, "saved")),
    **_layers("GroupNorm", LayerKind("group_norm", FIRST, "saved")),
    **_layers("PReLU", LayerKind("prelu", FIRST, "saved")),
    **_layers("Embedding", LayerKind("embedding", FIRST, "unsaved")),
    **_layers("RNNCell", LayerKind("RNNCell", Saves(first=True, others=True, output=True), "for-input")),
    **_layers("GRUCell", LayerKind("GRUCell", ALL, "for-input")),
    **_layers("LSTMCell", LayerKind("LSTMCell", ALL, "for-input", returns="pair")),
    **_layers("GRU RNN", LayerKind("the recurrent layer", ALL, "saved", returns="pair")),
    **_layers("LSTM", LayerKind("LSTM", ALL, "saved", returns="pair-of-state")),
    **_layers("MultiheadAttention", LayerKind("attention", FIRST, "saved", returns="pair")),
    **_layers("TransformerEncoderLayer TransformerDecoderLayer", LayerKind("attention", FIRST, "saved")),
}
