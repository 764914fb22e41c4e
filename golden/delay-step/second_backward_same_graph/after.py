import torch
from torch import nn

torch.manual_seed(0)
trunk = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(0.2))
heads = nn.ModuleList([nn.Linear(4, 1), nn.Linear(4, 1)])
optimizer = torch.optim.SGD([*trunk.parameters(), *heads.parameters()], lr=0.1)
for x in torch.randn(4, 5, 3):
    features = trunk(x)
    optimizer.zero_grad()
    heads[0](features).square().mean().backward(retain_graph=True)
    heads[1](features).abs().mean().backward()
    optimizer.step()
