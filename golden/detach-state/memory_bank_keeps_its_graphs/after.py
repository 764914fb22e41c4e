import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
bank = torch.randn(12, 3)
for x in torch.randn(6, 5, 3):
    rows = torch.randperm(12)[:5]
    features = net(x)
    loss = nn.functional.cross_entropy(features @ bank.t().clone(), rows)
    bank[rows] = features
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    bank = bank.detach()
