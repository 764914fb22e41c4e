import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
nn.utils.parametrizations.weight_norm(net[2])
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
with nn.utils.parametrize.cached():
    for x in torch.randn(3, 4, 3):
        # One update.
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
