import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for states in torch.randn(4, 5, 3):
    log_probs = policy(states).log_softmax(1)[:, 0]
    losses = []
    for reward, log_prob in zip(states[:, 0], log_probs):
        loss = -reward * log_prob
        losses.append(loss)
    if losses:
        optimizer.zero_grad()
        sum(losses).backward()
        optimizer.step()
