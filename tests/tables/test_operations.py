"""Holds the tables of what operations save against the installed torch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from rewriter.tables import operations
from rewriter.tables.operations import LAYERS, OPERATIONS

SHAPES = {
    "pool1d|conv1d": (2, 2, 2),
    "2d|interpolate|Upsample|grid_sample": (2, 2, 2, 2),
    "3d": (2, 2, 2, 2, 2),
    "bmm|Conv1d|Transpose1d|Pool1d|Norm1d|Dropout1d": (2, 2, 2),
    "dot|outer": (2,),
}
# `x` is the first operand, `y` another that needs a gradient, `i` an index and `m` a mask.
CALLS = {
    "add sub mul matmul mm bmm dot outer div atan2 maximum minimum cdist linear grid_sample": "f(x, y)",
    "conv1d conv2d conv3d conv_transpose2d mse_loss smooth_l1_loss huber_loss l1_loss kl_div": "f(x, y)",
    "binary_cross_entropy binary_cross_entropy_with_logits cosine_similarity": "f(x, y)",
    "mv prelu": "f(x, y[0])",
    "einsum": "f('ij,jk->ik', x, y)",
    "cumsum cumprod softmax log_softmax softmin logsumexp amax amin roll clamp clip": "f(x, 1)",
    "clamp_min clamp_max max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d pow": "f(x, 2)",
    "repeat tile": "f(x, (2, 1))",
    "flip": "f(x, (0,))",
    "cat concat stack hstack vstack": "f([x, y])",
    "pad": "f(x, (1, 1))",
    "interpolate": "f(x, scale_factor=2)",
    "layer_norm": "f(x, (2,))",
    "group_norm": "f(x, 1)",
    "batch_norm": "f(x, None, None, training=True)",
    "gather": "f(x, 1, i[None])",
    "index_select": "f(x, 1, i)",
    "nll_loss cross_entropy": "f(x, i)",
    "masked_fill": "f(x, m, 0)",
    "sort topk": "f(x, 1)[0]",
    "where": "f(m, x, y)",
    "embedding": "f(i, x)",
}
LAYER_ARGUMENTS = {
    "Linear RNNCell GRUCell LSTMCell GRU RNN LSTM Embedding GroupNorm MultiheadAttention": (2, 2),
    "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d": (2, 2, 1),
    "TransformerEncoderLayer TransformerDecoderLayer": (2, 2, 2),
    "BatchNorm1d BatchNorm2d BatchNorm3d InstanceNorm1d InstanceNorm2d InstanceNorm3d LayerNorm": (2,),
    "MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d Upsample": (2,),
    "ZeroPad2d ReflectionPad2d ReplicationPad2d Softmax LogSoftmax": (1,),
    "Unflatten": (1, (1, 2)),
}


def lookup(table, name, default):
    return next((entry for names, entry in table.items() if name in names.split()), default)


def operands(name):
    shape = next((shape for words, shape in SHAPES.items() if any(word in name for word in words.split("|"))), (2, 2))
    x, y = ((0.1 + 0.8 * torch.rand(shape, requires_grad=True)) for _ in range(2))
    return {"x": x, "y": y, "i": torch.tensor([0, 1]), "m": torch.eye(2).bool()}


def spoils(tensor, output):
    """Whether a write to `tensor` makes the backward of `output` fail."""
    loss = output.sum()
    torch.autograd.graph.increment_version(tensor)
    try:
        loss.backward()
    except RuntimeError as error:
        assert "inplace operation" in str(error)
        return True
    return False


def function(name):
    return getattr(F, name, None) or getattr(torch.Tensor, name, None) or getattr(torch, name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(OPERATIONS))
def test_an_operation_saves_what_the_table_says(name):
    call, saves = lookup(CALLS, name, "f(x)"), OPERATIONS[name]
    used = [word for word in call.replace("'ij,jk->ik'", "") if word in "xyim"][: 3 if name == "where" else 2]
    used = used[:1] if name in ("interpolate", "batch_norm") else used
    expected = {word: saves.crosswise or (saves.others if at else saves.first) for at, word in enumerate(used)}
    found = {}
    for word in [*used, "output"]:
        values = operands(name)
        values["output"] = eval(call, {"f": torch.where if name == "where" else function(name)}, values)
        found[word] = spoils(values[word], values["output"])
    assert found == expected | {"output": saves.output}


@pytest.mark.parametrize("name", sorted(name for name, saves in OPERATIONS.items() if saves.crosswise))
def test_a_product_saves_a_factor_only_for_the_other(name):
    values = operands(name)
    values["y"] = values["y"].detach()
    assert not spoils(values["x"], eval(lookup(CALLS, name, ""), {"f": function(name)}, values))


@pytest.mark.parametrize("name", sorted(operations.INPLACE_POSITION))
def test_the_inplace_flag_is_where_the_table_says_and_saves_the_output_if_it_says(name):
    x = operands(name)["x"]
    options = {"dropout": [0.5, True], "dropout2d": [0.5, True], "hardtanh": [0, 1]}.get(name, [0.5])
    output = function(name)(x, *options[: operations.INPLACE_POSITION[name] - 1], True)
    assert output is x
    assert spoils(x, output) == (OPERATIONS[name].output or name in operations.SAVE_OUTPUT_IN_PLACE)


def run_layer(name, *, constant_input=False):
    layer, values = getattr(nn, name)(*lookup(LAYER_ARGUMENTS, name, ())), operands(name)
    first = values["i"] if name == "Embedding" else values["x"].detach() if constant_input else values["x"]
    if name in ("NLLLoss", "CrossEntropyLoss"):
        rest = [values["i"]]
    elif name == "MultiheadAttention":
        rest = [first, first]
    else:
        rest = [values["y"]] if name.endswith("Loss") or "Decoder" in name else []
    output = layer(first, *rest)
    return layer, first, output[0] if isinstance(output, tuple) else output


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(name for name, kind in LAYERS.items() if kind.returns != "input"))
def test_a_layer_saves_what_the_table_says(name):
    kind = LAYERS[name]
    layer, first, output = run_layer(name)
    assert spoils(first, output) == kind.saves.first
    assert (kind.weight != "none") == bool(list(layer.parameters()))
    if kind.saves.output:
        output = run_layer(name)[2]
        assert spoils(output, output)
    if kind.weight != "none":
        layer, _, output = run_layer(name)
        assert spoils(list(layer.parameters()), output) == (kind.weight != "unsaved")
        layer, _, output = run_layer(name, constant_input=True)
        assert spoils(list(layer.parameters()), output) == (kind.weight == "saved")


VIEW_ARGUMENTS = {
    "view reshape": "-1",
    "view_as reshape_as expand_as": "x",
    "unsqueeze": "0",
    "narrow unfold": "0, 1, 1",
    "select transpose permute swapaxes movedim": "1, 0",
    "unflatten": "0, (1, 2)",
    "expand": "3, 2, 2",
    "chunk split": "1",
}


@pytest.mark.parametrize("name", sorted(operations.VIEWS | operations.STRIDED_VIEWS | operations.VIEWS_IF_CONTIGUOUS))
def test_a_view_shares_memory(name):
    x = operands("")["x"]
    view = eval(f"x.{name}({lookup(VIEW_ARGUMENTS, name, '')})")
    assert view.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()


@pytest.mark.parametrize("name", sorted(operations.SIBLING_VIEWS))
def test_one_of_several_views_may_not_be_written(name):
    views = eval(f"x.{name}({lookup(VIEW_ARGUMENTS, name, '')})", operands(""))
    with pytest.raises(RuntimeError, match="multiple views"):
        views[0].add_(1)
