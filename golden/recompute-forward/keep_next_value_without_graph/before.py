import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
state = torch.randn(3)
for next_state in torch.randn(8, 3):
    loss = (1 + 0.9 * net(next_state).detach() - net(state)).square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    state = next_state
