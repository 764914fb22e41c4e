import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
nn.utils.parametrizations.weight_norm(net[2])
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 4, 3):
    with nn.utils.parametrize.cached():
        loss = (net(x) - net(-x)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
