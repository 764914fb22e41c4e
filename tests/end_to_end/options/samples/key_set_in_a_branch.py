import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
cell = nn.GRUCell(3, 3)
opt = torch.optim.SGD(cell.parameters(), 0.1)
cache = {}
for x in torch.randn(5, 2, 3):
    y = cell(x, cache.get("h"))
    if KIND == "rnn":
        cache["h"] = y
        cache["n"] = 1
    loss = y.sum(); opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
