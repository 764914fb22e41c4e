import torch
from torch import nn

torch.manual_seed(0)
net, x = nn.Linear(3, 1), torch.zeros(4, 3, requires_grad=True)
optimizer = torch.optim.SGD([x], lr=0.1)
for _ in range(3):
    with torch.no_grad():
        x[0] = 1
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
