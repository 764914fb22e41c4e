import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Linear(3, 2)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for states in torch.randn(3, 3, 3):
    log_probs = [policy(state).log_softmax(0)[0] for state in states]
    for log_prob in log_probs:
        optimizer.zero_grad()
        (-log_prob).backward()
        optimizer.step()
