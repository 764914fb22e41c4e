import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 5, 3):
    for target in (0, 1):
        optimizer.zero_grad()
        (net(x) - target).square().mean().backward(retain_graph=True)
        optimizer.step()
