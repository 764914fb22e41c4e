import torch
from torch import nn

torch.manual_seed(0)
online, target = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)), nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(online.parameters(), lr=0.1)


def follow(rate):
    for slow, fast in zip(target.parameters(), online.parameters()):
        slow.copy_(rate * fast + (1 - rate) * slow)


follow(1.0)
for x, following in torch.randn(4, 2, 5, 3):
    optimizer.zero_grad()
    (online(x) - 1 - target(following).detach()).square().mean().backward()
    optimizer.step()
    follow(0.1)
