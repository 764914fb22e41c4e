import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
total = 0
for x in torch.randn(4, 5, 3):
    loss = net(x).square().mean()
    total += loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(total.item())
