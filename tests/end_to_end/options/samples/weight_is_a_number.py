import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
g, d = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.Linear(3, 1)
og, od = torch.optim.SGD(g.parameters(), 0.1), torch.optim.SGD(d.parameters(), 0.1)
for x in torch.randn(5, 2, 3):
    y = g(x)
    weight = y.abs().mean() if KIND == "rnn" else 1.0
    og.zero_grad(); y.sum().backward(retain_graph=True); og.step()
    od.zero_grad()
    loss = d(x).sum() * weight
    loss.backward()
    od.step()
    print(loss.item())
