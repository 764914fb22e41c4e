import torch
from torch import nn

torch.manual_seed(0)
net, x = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 1)), torch.randn(4, 3, requires_grad=True)
optimizer = torch.optim.SGD([x], lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    net(x.clone()).square().mean().backward()
    optimizer.step()
