"""A layer that gives back its input under another option. There the write reaches that input, and the run works."""

import pytest

PROGRAM = """import sys
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, wide):
        super().__init__()
        self.stem, self.inner = nn.Linear(4, 4), nn.Linear(4, 4)
        self.short = {short}

    def forward(self, x):
        y = self.stem(x)
        h = self.short(y)
        h += self.inner(x)
        return {result}


net = Block("--plain" not in sys.argv)
{swap}
optimizer = torch.optim.SGD(net.parameters(), lr=0.02)
for x in torch.randn(5, 3, 4):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
"""
SHORTCUTS = {
    "an Identity": ("nn.Sequential(nn.Tanh()) if wide else nn.Identity()", ""),
    "a lambda": ("nn.Tanh() if wide else (lambda t: t)", ""),
    "a class from a table": ("{True: nn.Tanh, False: nn.Identity}[wide]()", ""),
    "swapped from outside": ("nn.Tanh()", "if '--plain' in sys.argv:\n    net.short = nn.Identity()"),
}


@pytest.mark.parametrize("result", ["h + y", "h + 1"])
@pytest.mark.parametrize("name", SHORTCUTS)
def test_the_write_is_parted_from_the_input_only_if_nothing_reads_that_afterwards(product, name, result):
    short, swap = SHORTCUTS[name]
    _, found = product.fix(PROGRAM.format(short=short, swap=swap, result=result), unsafe_fixes=False)
    assert [finding.status for finding in found.findings] == ["unrepaired" if "y" in result else "fixed"]


NESTED = """import sys
import torch
from torch import nn


class Shift(nn.Module):
    def __init__(self, bounded):
        super().__init__()
        self.act = nn.Tanh() if bounded else nn.Identity()

    def forward(self, t):
        h = self.act(t)
        h += 1
        return h


stem, shift = nn.Linear(4, 4), Shift("--plain" not in sys.argv)
stage = nn.Sequential(shift, nn.Linear(4, 4))


def run(x):
    y = stem(x)
    {body}


optimizer = torch.optim.SGD(stem.parameters(), lr=0.02)
for x in torch.randn(5, 3, 4):
    optimizer.zero_grad()
    run(x).square().mean().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("return shift(y) + y", "unrepaired"),
        ("h = stage(y); return h + y", "unrepaired"),
        ("skips = []; skips.append(y); return shift(t=y) + skips[0]", "unrepaired"),
        ("y = shift(y); return y", "fixed"),
    ],
)
def test_a_caller_that_sees_the_input_counts_too(product, body, status):
    _, found = product.fix(NESTED.format(body=body), unsafe_fixes=False)
    assert [finding.status for finding in found.findings] == [status]
