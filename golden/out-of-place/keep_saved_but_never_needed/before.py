import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    logits = net(x)
    shown = logits.sigmoid()
    shown *= 100
    optimizer.zero_grad()
    logits.square().mean().backward()
    optimizer.step()
