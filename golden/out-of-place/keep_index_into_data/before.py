import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
data = torch.randn(12, 3)
for _ in range(3):
    rows, loss = torch.tensor([0, 4, 8]), 0
    for _ in range(3):
        loss += net(data[rows]).square().mean()
        rows += 1
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
