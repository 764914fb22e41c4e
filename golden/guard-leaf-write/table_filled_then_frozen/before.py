import torch
from torch import nn

torch.manual_seed(0)
table, net = nn.Embedding(5, 4), nn.Linear(4, 1)
columns = table.weight[:, ::2]
columns += torch.arange(5.0)[:, None].sin()
table.weight.requires_grad = False
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 4):
    optimizer.zero_grad()
    net(x + table(torch.arange(5))).square().mean().backward()
    optimizer.step()
