import torch
from torch import nn

torch.manual_seed(0)
online, target = nn.Linear(3, 1), nn.Linear(3, 1)
optimizer = torch.optim.SGD(online.parameters(), lr=0.1)
for x in torch.randn(6, 5, 3):
    optimizer.zero_grad()
    (online(x) - 0.9 * target(x.flip(0))).square().mean().backward()
    optimizer.step()
    target.load_state_dict(online.state_dict())
