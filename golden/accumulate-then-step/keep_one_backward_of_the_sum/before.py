import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for states in torch.randn(3, 3, 3):
    memory = [policy(state).log_softmax(0)[0] for state in states]
    optimizer.zero_grad()
    loss = 0
    for g, logprob in zip(states[:, 0], memory):
        loss += -g * logprob
    loss.backward()
    optimizer.step()
