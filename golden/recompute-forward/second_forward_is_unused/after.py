import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 4, 3):
    clean = net(x)
    optimizer.zero_grad()
    clean.square().mean().backward()
    optimizer.step()
    again = net(x)
    optimizer.zero_grad()
    again.abs().mean().backward()
    optimizer.step()
