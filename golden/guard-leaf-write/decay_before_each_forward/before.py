import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 2):
    for p in net.parameters():
        p *= 0.9
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
