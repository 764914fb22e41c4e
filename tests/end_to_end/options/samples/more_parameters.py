import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
g, d = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
extra = nn.Linear(3, 3)
params = list(g.parameters())
if KIND == "mlp":
    params += list(extra.parameters())
og, od = torch.optim.SGD(params, 0.1), torch.optim.SGD(d.parameters(), 0.1)
def losses(x):
    y = g(extra(x) if KIND == "mlp" else x) + torch.rand(3)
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
