import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
net, table = nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 3), nn.Tanh())
opt = torch.optim.SGD(net.parameters(), 0.1)
h = torch.zeros(2, 3)
prior = table(torch.randn(2, 3)) if KIND == "mlp" else torch.zeros(2, 3)
for x in torch.randn(5, 2, 3):
    y = net(x + h)
    if KIND == "rnn":
        h = y
    opt.zero_grad()
    loss = (y - prior).pow(2).sum()
    loss.backward(retain_graph=True)
    opt.step()
    print(loss.item())
