import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 4)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    gate = net(x).sigmoid()
    gate = gate.mul(2).sub(1)
    optimizer.zero_grad()
    gate.square().mean().backward()
    optimizer.step()
