import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
DATA = torch.randn(4, 6, 4)
net = nn.Sequential(nn.Linear(4,4),nn.Tanh(),nn.Linear(4,1))
o = torch.optim.SGD(net.parameters(), 0.05)
def update(losses):
    for loss in losses:
        o.zero_grad()
        loss.backward()
        o.step()
for x in DATA:
    if KIND == "rnn":
        update([net(r).sum() for r in x])
    else:
        update(net(r).sum() for r in x)
print(net[0].weight.sum().item())
