import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 4, 3):
    total = 0
    for row in x:
        total += net(row).square()
    optimizer.zero_grad()
    total.backward()
    optimizer.step()
    print(total.item())
    total = 0
    for row in x:
        total += net(-row).abs()
    optimizer.zero_grad()
    total.backward()
    optimizer.step()
