"""A stand-in operation must refuse the same writes as the real one: no fault is lost, and none is made up."""

import pytest
import torch

from rewriter.harness.synthetic.shapeless import replay, smooth, value, world  # noqa: F401 (`replay` attaches the operators)
from rewriter.protocol.shapeless import ShapelessPlan

EXPRESSIONS = """
    x + y; x - y; -x; x * 2; x * y; x * c; x / y; x / c; x ** 2; x @ y; x @ c; x.exp(); x.log(); x.sqrt(); x.abs();
    x.tanh(); x.sigmoid(); x.relu(); F.relu6(x); F.leaky_relu(x); F.elu(x); F.gelu(x); F.silu(x); F.softplus(x);
    x.softmax(1); x.log_softmax(1); x.logsumexp(1); x.clamp(0, 0.5); torch.min(x, y); x.sum(); x.mean(1); x.cumsum(1);
    x.max(1)[0]; x.norm(); x.std(); x.var(); x.topk(2)[0]; F.normalize(x); x.clone(); x.t(); x[1]; x.repeat(2, 1);
    torch.cat([x, y]); torch.cat([x, y], 1); torch.stack([x, y]); F.pad(x, (1, 1)); F.dropout(x); F.mse_loss(x, y);
    F.l1_loss(x, y); nn.Linear(4, 4)(x); nn.Linear(4, 4)(c); nn.LayerNorm(4)(x); nn.ReLU()(x); nn.Tanh()(x);
    x.exp().view(-1); x.exp().unsqueeze(0); x.exp().t().contiguous(); x.exp()[1]; x.exp().detach() * y
"""
EXPRESSIONS = [expression.strip() for expression in EXPRESSIONS.split(";")]


def real_names():
    x, y = (torch.rand(4, 4, requires_grad=True) + 1 for _ in range(2))
    return {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "x": x, "y": y, "c": torch.rand(4, 4) + 1}


def stand_in_names():
    world.enter(world.World(ShapelessPlan("")))
    library = value.setting("torch", imported=True)
    x, y = (value.wrap(smooth.sample(name).requires_grad_() + 2) for name in "xy")
    c = value.wrap(smooth.sample("c") + 2)
    return {"torch": library, "nn": library.nn, "F": library.nn.functional, "x": x, "y": y, "c": c}


def refused_writes(expression, make_names):
    refused = set()
    for written in ("x", "y", "c", "result"):
        names = make_names()
        names["result"] = eval(expression, names)
        try:
            names[written] += 1
            names["result"].sum().backward()
        except RuntimeError as error:
            assert world.is_autograd_fault(error)
            refused.add(written)
    return refused


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_the_same_writes_are_refused(expression):
    assert refused_writes(expression, stand_in_names) == refused_writes(expression, real_names)


@pytest.mark.parametrize(
    ("in_place", "out_of_place"),
    [
        ("x.add_(y, alpha=2)", "x.add(y, alpha=2)"),
        ("x.mul_(y)", "x * y"),
        ("x.div_(255)", "x / 255"),
        ("x.relu_()", "x.relu()"),
        ("x.sigmoid_()", "torch.sigmoid(x)"),
        ("x.clamp_(0, 1)", "x.clamp(0, 1)"),
        ("x.masked_fill_(c > 0, 0)", "x.masked_fill(c > 0, 0)"),
        ("x.unsqueeze_(0)", "x.unsqueeze(0)"),
        ("F.relu(x, True)", "F.relu(x)"),
        ("F.leaky_relu(x, 0.2, inplace=True)", "F.leaky_relu(x, 0.2)"),
        ("nn.ReLU6(True)(x)", "nn.ReLU6()(x)"),
        ("nn.Dropout(0.5, inplace=True)(x)", "nn.Dropout(0.5)(x)"),
        ("torch.add(c, 1, out=c)", "torch.add(c, 1)"),
    ],
)
def test_an_in_place_form_writes_what_its_twin_returns(in_place, out_of_place):
    expected = value.tensor_of(eval(out_of_place, stand_in_names()))
    names = stand_in_names()
    written = value.tensor_of(eval(in_place, names))
    assert written._version > 0
    assert any(written is value.tensor_of(names[name]) for name in "xc")
    assert torch.allclose(written, expected, rtol=1e-12)
