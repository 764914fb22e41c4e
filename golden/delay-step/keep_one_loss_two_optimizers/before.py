import torch
from torch import nn

torch.manual_seed(0)
trunk, head = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 4)), nn.Linear(4, 1)
slow, fast = torch.optim.SGD(trunk.parameters(), lr=0.01), torch.optim.SGD(head.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    head(trunk(x)).square().mean().backward()
    slow.step()
    slow.zero_grad()
    fast.step()
    fast.zero_grad()
