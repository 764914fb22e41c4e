"""A value from the start of training, which the loss sets against its own later self."""

import pytest

PROGRAM = """import torch
from torch import nn
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
probe = torch.randn(3, 4, requires_grad=True)
optimizer = torch.optim.SGD([*net.parameters(), probe], 0.1)
def train():
    start = {start}
    for x in torch.randn(4, 3, 4):
        now = {now}
        {keep}
        optimizer.zero_grad()
        (net(x).square().mean() - (start * now).sum()).backward()
        optimizer.step()
train()
"""


@pytest.mark.parametrize("value", ["net(probe).softmax(1)", "net[0].weight.norm()"])
def test_an_anchor_is_held_constant_and_never_computed_again(fix, value):
    after, result = fix(PROGRAM.format(start=value, now=value, keep="pass"))
    assert f"    start = {value}.detach()\n" in after
    assert [finding.relation for finding in result.findings] == ["constant"]


def test_the_first_value_of_something_is_no_cache(fix):
    keep = "if start is None:\n            start = now.clone()"
    before = PROGRAM.format(start="None", now="net(probe).exp()", keep=keep)
    after, result = fix(before)
    assert "if start is None:" in after
    assert result.findings


@pytest.mark.parametrize("use", ["mean.exp()", "nn.Tanh()(mean)"])
def test_a_view_that_autograd_refuses_to_follow_is_not_asked_whether_it_is_a_weight(fix, use):
    keep = f"mean, spread = net(x).chunk(2, 1)\n        start = (spread.clamp_(-1, 1) * {use}).mean()"
    after, _ = fix(PROGRAM.format(start=1, now="net(x).exp()", keep=keep))
    assert "spread.clamp(-1, 1)" in after


def test_a_target_is_never_moved_into_the_loop_of_updates(fix):
    before = PROGRAM.format(start="net(torch.ones(3, 4)).max(1).values[:, None]", now="net(probe)", keep="pass")
    after, result = fix(before, unsafe=False)
    assert after == before
    assert [(finding.status, finding.relation) for finding in result.findings] == [("unsafe", "constant")]
    assert any("inside the loop" in note for note in result.findings[0].notes)
