import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(1, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.001)
out = net(torch.randn(1, 1))
out.backward(retain_graph=True)
optimizer.step()
out.backward()
optimizer.step()
