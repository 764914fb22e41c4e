import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
net = nn.Linear(3, 3)
opt = torch.optim.SGD(net.parameters(), 0.1)
for x in torch.randn(5, 2, 3):
    y = net(x).tanh()
    out = y if KIND == "rnn" else [y]
    out += y.exp() if KIND == "rnn" else (y.exp(),)
    loss = sum(out).sum(); opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
