import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
terms = []
for episode in torch.randn(4, 3, 3):
    for x in episode:
        terms.append(net(x).square().sum())
    optimizer.zero_grad()
    torch.stack(terms).sum().backward()
    optimizer.step()
