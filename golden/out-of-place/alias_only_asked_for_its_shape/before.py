import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step, x in enumerate(torch.randn(50, 5, 3)):
    first = h = net(x).tanh()
    h += x
    if step == 40:
        print(first.shape)
    optimizer.zero_grad()
    h.square().mean().backward()
    optimizer.step()
