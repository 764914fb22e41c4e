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


def test_a_penalty_on_the_weights_makes_no_target_of_a_forward(fix):
    text = """import torch

table = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Tanh())
optimizer = torch.optim.SGD(table.parameters(), 0.1)
rows = table(torch.arange(9))
for picked in torch.randint(9, (8, 3)):
    optimizer.zero_grad()
    (rows[picked].sum().sigmoid() + 0.01 * table[0].weight.norm()).backward()
    optimizer.step()
"""
    assert [(f.rule, f.status) for f in fix(text, unsafe=False)[1].findings] == [("recompute-forward", "fixed")]


@pytest.mark.parametrize(("before", "within"), [("x", "self.mix(x)"), ("first(x)", "x")])
def test_nor_is_a_statistic_of_the_first_batch_although_every_batch_is_the_same(fix, before, within):
    text = f"""import torch
class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.scale = torch.nn.Linear(4, 4), None
    def forward(self, x):
        h = {within}
        if self.scale is None:
            self.scale = 1 / h.std()
        return h * self.scale
first, net, x = torch.nn.Linear(4, 4), Scaled(), torch.randn(6, 4)
optimizer = torch.optim.SGD([*first.parameters(), *net.parameters()], 0.1)
for _ in range(5):
    optimizer.zero_grad()
    (net({before}) - 1).square().mean().backward()
    optimizer.step()
"""
    after, result = fix(text)
    assert "if self.scale is None:" in after
    assert result.findings
