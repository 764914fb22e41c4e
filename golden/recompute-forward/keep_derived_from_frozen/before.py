import torch
from torch import nn

torch.manual_seed(0)
encoder, head = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 4)).requires_grad_(False), nn.Linear(4, 1)
optimizer = torch.optim.SGD(head.parameters(), lr=0.1)
features = encoder(torch.randn(8, 3))
for epoch in range(4):
    optimizer.zero_grad()
    head(features).square().mean().backward()
    optimizer.step()
