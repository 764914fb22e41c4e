import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3).clone():
    x -= x.mean()
    x /= x.std()
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
