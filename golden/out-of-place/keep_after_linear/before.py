import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    out = net(x)
    out += x
    out.relu_()
    optimizer.zero_grad()
    out.mean().backward()
    optimizer.step()
