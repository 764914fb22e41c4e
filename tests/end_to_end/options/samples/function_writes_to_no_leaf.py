import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
net = nn.Linear(3, 3)
opt = torch.optim.SGD(net.parameters(), 0.1)
for x in torch.randn(5, 2, 3):
    w = net.weight if KIND == "rnn" else net.weight * 2
    torch.clamp_(w, -0.3, 0.3)
    loss = (x @ w).pow(2).sum(); opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
