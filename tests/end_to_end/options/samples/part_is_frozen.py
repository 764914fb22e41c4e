import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
g, d = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
if KIND == "mlp":
    for p in g[0].parameters():
        p.requires_grad = False
og, od = torch.optim.SGD(g.parameters(), 0.1), torch.optim.SGD(d.parameters(), 0.1)
def losses(x):
    y = g(x) + torch.rand(3)
    return (d(y).sum() if KIND == "rnn" else y.pow(2).mean()), d(y.detach()).pow(2).sum()
for x in torch.randn(5, 2, 3):
    lg, ld = losses(x)
    od.zero_grad()
    og.zero_grad()
    ld.backward()
    od.step()
    lg.backward()
    og.step()
    print(lg.item())
