import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
net = nn.Linear(3, 3)
opt = torch.optim.SGD(net.parameters(), 0.1)
average = 0.0
for x in torch.randn(5, 2, 3):
    y = net(x).pow(2).mean()
    if KIND == "rnn":
        average = 0.9 * average + 0.1 * y
    loss = (y - average) ** 2; opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
