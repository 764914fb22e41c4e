import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)


def scores(x, prior):
    p = net(x).softmax(1)
    p *= prior
    return net(p)


for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    scores(x, torch.rand(3)).square().mean().backward()
    optimizer.step()
