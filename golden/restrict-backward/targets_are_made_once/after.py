import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
x, teacher = torch.randn(4, 3), nn.Linear(3, 1)
targets = teacher(x).tanh().detach()
for _ in range(3):
    optimizer.zero_grad()
    (net(x) - targets).square().mean().backward()
    optimizer.step()
