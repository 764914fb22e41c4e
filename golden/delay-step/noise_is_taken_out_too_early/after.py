import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 4, 3):
    noise = 0.1 * torch.randn(1, 4)
    with torch.no_grad():
        net[2].weight.add_(noise)
    loss = net(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    with torch.no_grad():
        net[2].weight.sub_(noise)
    optimizer.step()
