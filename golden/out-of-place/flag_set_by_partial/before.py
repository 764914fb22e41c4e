import torch
from torch import nn

torch.manual_seed(0)
from functools import partial

Activation = partial(nn.LeakyReLU, 0.2, inplace=True)
net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), Activation())
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
