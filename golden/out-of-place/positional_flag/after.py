import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.ReLU(), nn.Linear(6, 6), nn.ReLU(True), nn.Linear(6, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).mean().backward()
    optimizer.step()
