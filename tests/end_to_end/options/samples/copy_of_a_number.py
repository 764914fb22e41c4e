import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
net = nn.Linear(3, 3)
opt = torch.optim.SGD(net.parameters(), 0.1)
scale = torch.ones(3) if KIND == "rnn" else 1.0
seen = [scale]
for x in torch.randn(5, 2, 3):
    loss = (net(x) * scale).sum(); opt.zero_grad()
    scale *= 0.9
    loss.backward()
    opt.step()
    print(loss.item(), seen)
