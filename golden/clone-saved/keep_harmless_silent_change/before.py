import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    h = net(x).relu()
    h.data.mul_(2)  # relu's backward reads only the sign
    optimizer.zero_grad()
    h.sum().backward()
    optimizer.step()
