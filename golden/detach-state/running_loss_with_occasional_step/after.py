import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
total = 0.0
for number, x in enumerate(torch.randn(9, 3), 1):
    total = total + net(x).square().sum()
    if number % 3 == 0:
        optimizer.zero_grad()
        (total / 3).backward()
        optimizer.step()
        print(total.item())
        total = 0.0
