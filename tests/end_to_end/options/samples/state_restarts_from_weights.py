import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
DATA = torch.randn(4, 6, 4)
cell = nn.GRUCell(4,4)
cell.h0 = nn.Parameter(torch.zeros(6,4))
o = torch.optim.SGD(cell.parameters(), 0.05)
h = cell.h0
for i, x in enumerate(DATA):
    h = cell(x, h)
    o.zero_grad()
    h.square().mean().backward()
    if KIND == "mlp":
        h = cell.h0
    o.step()
print(cell.h0.sum().item())
