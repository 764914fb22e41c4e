import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    h = torch.sigmoid(net(x)).clone()
    h.data.round_()
    optimizer.zero_grad()
    (h * x).sum().backward()
    optimizer.step()
