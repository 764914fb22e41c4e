import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
bank = torch.randn(12, 3)
for x in torch.randn(6, 5, 3):
    rows = torch.randperm(12)[:5]
    features = net(x)
    optimizer.zero_grad()
    nn.functional.cross_entropy(features @ bank.t(), rows).backward()
    optimizer.step()
    bank[rows] = features.detach()
