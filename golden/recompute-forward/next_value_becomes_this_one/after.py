import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
value = net(torch.randn(3))
for state in torch.randn(8, 3):
    next_value = net(state)
    loss = (1 + 0.9 * next_value.detach() - value).square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    next_value = net(state)
    value = next_value
