import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
DATA = torch.randn(4, 6, 4)
net = nn.Sequential(nn.Linear(4,4),nn.Tanh(),nn.Linear(4,1))
o = torch.optim.SGD(net.parameters(), 0.05)
for x in DATA:
    outs = [net(r).sum() for r in x]
    for t, out in enumerate(outs):
        loss = out if KIND == "rnn" else net(x[t]).sum()
        o.zero_grad()
        loss.backward()
        o.step()
print(net[0].weight.sum().item())
