import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)


def percent(x):
    share = net(x).sigmoid()
    share *= 100
    return share


for x in torch.randn(30, 5, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
with torch.no_grad():
    print(percent(x))
