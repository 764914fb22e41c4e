import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for left, right in torch.randn(4, 2, 5, 3):
    optimizer.zero_grad()
    (net(left) * net(right)).mean().backward()
    optimizer.step()
