import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 6)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    mean, spread, gate = net(x).split(2, dim=1)
    spread.clamp_(-0.5, 0.5)
    optimizer.zero_grad()
    (mean * spread.exp() + gate).mean().backward()
    optimizer.step()
