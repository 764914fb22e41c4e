import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)


def descend(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


for states in torch.randn(4, 3, 3):
    memory = [(state[0], policy(state).log_softmax(0)[0]) for state in states]
    for reward, log_prob in memory:
        descend(-reward * log_prob)
