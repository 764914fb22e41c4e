import torch
from torch import nn

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
for states in torch.randn(3, 6, 3):
    with torch.no_grad():
        old = actor(states).log_softmax(1)[:, 0]
    for epoch in range(3):
        optimizer.zero_grad()
        ((actor(states).log_softmax(1)[:, 0] - old).exp() * states[:, 0]).mean().backward()
        optimizer.step()
