import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.Adam(net.parameters(), lr=0.05, fused=True)
for x in torch.randn(4, 5, 3):
    out = net(x)
    optimizer.zero_grad()
    out.square().mean().backward()
    optimizer.step()
    out = net(x)
    optimizer.zero_grad()
    (out - 1).abs().mean().backward()
    optimizer.step()
