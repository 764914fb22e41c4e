import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
mask, samples = torch.ones(8, 3).tril(), 0
for states in torch.randn(4, 3, 3):
    losses = [policy(state).square().sum() for state in states]
    for loss in losses:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        policy[0].weight.data.mul_(mask)
        samples += 1
print(samples)
