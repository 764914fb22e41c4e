import torch
from torch import nn

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 2), nn.Softmax(1))
optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
for batches in torch.randn(3, 3, 5, 3):
    rollout = [(states, actor(states)[:, 0]) for states in batches]
    for states, old_prob in rollout:
        optimizer.zero_grad()
        (actor(states)[:, 0] / old_prob * states[:, 0]).mean().backward()
        optimizer.step()
