"""A total that is reset, or a value that is held constant, and a line that did not run but wants it as it was."""

import textwrap

import pytest

from benchmarks.wrong_repairs.product import Product

HEAD = """import sys
import torch
from torch import nn
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
data = torch.randn(40, 3, 4)
"""
TOTAL = """
    class Meter:
        def show(self):
            print(self.total.item())
    meter = Meter()
    {total} = 0
    for step, x in enumerate(data):
        {total} = {old} + net(x).square().mean()
        if step % 2:
            optimizer.zero_grad()
            {total}.backward()
            optimizer.step()
        if step > 30:
            {late}
    {end}
"""
READERS = {
    "after the loop": ("total", "total", "pass", "print(total.item() / len(data))"),
    "a late log": ("total", "total", "print(total.item())", ""),
    "a function": ("total", "total", "pass", "def show():\n        print(total.item())"),
    "a method": ("meter.total", "meter.total", "meter.show()", ""),
    "a moving average": ("total", "0.9 * total", "pass", ""),
}
ROLLOUT = """
    def act(x):
        return net(x).sigmoid().log()
    def reinforce(x):
        loss = act(x).mean() + net(x).square().mean()
        loss.backward()
    for x in data:
        old = act(x)
        if "--other" in sys.argv:
            {other}
            continue
        for _ in range(2):
            loss = (net(x).sigmoid().log() - old).exp().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
"""


@pytest.fixture(scope="module")
def fixed():
    with Product(steps=5) as product:
        yield lambda text, **parts: product.fix(HEAD + textwrap.dedent(text.format(**parts)), unsafe_fixes=True)


@pytest.mark.parametrize("reader", READERS)
def test_a_total_that_is_read_later_keeps_its_value(fixed, reader):
    total, old, late, end = READERS[reader]
    after, _ = fixed(TOTAL, total=total, old=old, late=late, end=end)
    assert f"{total} = {total}.detach()" in after


def test_one_whose_name_is_only_used_again_is_reset(fixed):
    after, result = fixed(
        TOTAL, total="total", old="total", late="pass", end="total = net(data).sum()\n    print(total)"
    )
    assert "optimizer.step()\n        total = 0\n" in after
    assert "any log of it" in " ".join(result.findings[0].notes)


def test_a_list_of_losses_is_not_emptied_before_its_mean_is_taken(fixed):
    program = """
        losses = []
        for x in data:
            losses.append(net(x).square().mean())
            optimizer.zero_grad()
            sum(losses).backward()
            optimizer.step()
        print(sum(losses) / len(losses))
    """
    after, _ = fixed(program)
    assert after.count("losses = []") == 1
    assert after.index("losses = []") < after.index("for x in data")
    assert ".detach()" in after


def test_an_old_value_keeps_its_graph_for_another_loss(fixed):
    after, _ = fixed(ROLLOUT, other="old.mean().backward()")
    assert "- old.detach()).exp()" in after
    assert "    old = act(x)\n" in after
    assert "return net(x).sigmoid().log()\n" in after


def test_and_so_does_the_function_that_makes_it(fixed):
    after, _ = fixed(ROLLOUT, other="reinforce(x)")
    assert "old = act(x).detach()" in after
    assert "return net(x).sigmoid().log()\n" in after
