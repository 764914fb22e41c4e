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
