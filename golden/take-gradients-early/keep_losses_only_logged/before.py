import copy

import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for tasks in torch.randn(2, 2, 4, 3):
    start, losses = copy.deepcopy(net.state_dict()), []
    for x in tasks:
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
        losses.append(net(-x).square().mean())
        net.load_state_dict(start)
    print(sum(losses).item())
