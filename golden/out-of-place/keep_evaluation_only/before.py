import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)


@torch.no_grad()
def sharpened(x):
    probs = net(x).softmax(1)
    probs **= 2
    return probs


for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    (net(x) - sharpened(x)).square().mean().backward()
    optimizer.step()
