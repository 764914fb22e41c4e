import torch
from torch import nn

torch.manual_seed(0)
members = [nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)) for _ in range(3)]
optimizers = [torch.optim.SGD(member.parameters(), lr=0.1) for member in members]
for x in torch.randn(3, 5, 3):
    losses = [member(x).square().mean() for member in members]
    for loss, optimizer in zip(losses, optimizers):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
