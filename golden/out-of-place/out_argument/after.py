import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 2)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    shifted = torch.empty(5, 2)
    shifted = torch.add(net(x), 1.0)
    optimizer.zero_grad()
    shifted.square().mean().backward()
    optimizer.step()
