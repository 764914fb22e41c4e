import torch
from torch import nn

torch.manual_seed(0)
trunk, first, second = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3)), nn.Linear(3, 1), nn.Linear(3, 1)
optimizer = torch.optim.SGD(nn.ModuleList([trunk, first, second]).parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    with torch.autocast("cpu", enabled=False):
        x_input = x
        x = trunk(x)
        x = x.relu()
    optimizer.zero_grad()
    first(x).square().mean().backward()
    optimizer.step()
    x = x_input
    with torch.autocast("cpu", enabled=False):
        x = trunk(x)
        x = x.relu()
    optimizer.zero_grad()
    second(x).square().mean().backward()
    optimizer.step()
