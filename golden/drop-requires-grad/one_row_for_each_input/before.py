import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 2)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for xs in torch.randn(3, 4, 3):
    outputs = torch.zeros(len(xs), 2, requires_grad=True)
    for row, x in enumerate(xs):
        outputs[row] = net(x)
    optimizer.zero_grad()
    outputs.square().mean().backward()
    optimizer.step()
