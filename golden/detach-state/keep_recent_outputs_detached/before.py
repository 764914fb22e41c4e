import torch
from torch import nn

torch.manual_seed(0)
from collections import deque

net, recent = nn.Linear(3, 3), deque(maxlen=3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(6, 5, 3):
    out = net(x)
    recent.append(out.detach())
    optimizer.zero_grad()
    (out * torch.stack(list(recent)).mean(0)).mean().backward()
    optimizer.step()
