import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for states in torch.randn(3, 3, 3):
    memory = [(state, state[0].item()) for state in states]
    for state, reward in memory:
        optimizer.zero_grad()
        (-reward * policy(state).log_softmax(0)[0]).backward()
        optimizer.step()
