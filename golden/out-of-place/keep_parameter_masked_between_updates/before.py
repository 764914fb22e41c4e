import torch
from torch import nn

torch.manual_seed(0)
net, mask = nn.Linear(3, 3), torch.ones(3, 3).tril()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    with torch.no_grad():
        net.weight *= mask
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
