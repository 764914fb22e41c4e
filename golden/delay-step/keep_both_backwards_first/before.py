import torch
from torch import nn

torch.manual_seed(0)
trunk, head = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 4)), nn.Linear(4, 1)
optimizers = [torch.optim.SGD(part.parameters(), lr=0.1) for part in (trunk, head)]
for x in torch.randn(4, 5, 3):
    features = trunk(x)
    features.square().mean().backward(retain_graph=True)
    head(features).abs().mean().backward()
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
