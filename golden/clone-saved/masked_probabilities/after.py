import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 4)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    probs = net(x).softmax(1).clone()
    probs[probs < 0.15] = 0
    optimizer.zero_grad()
    (probs * torch.arange(4)).mean().backward()
    optimizer.step()
