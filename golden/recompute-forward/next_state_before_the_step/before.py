import torch
from torch import nn

torch.manual_seed(0)
encoder, head = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 4)), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
state = encoder(torch.randn(3))
for observation in torch.randn(6, 3):
    value = head(state)
    state = encoder(observation)
    loss = (value - 0.9 * head(state).detach() - 1).square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
