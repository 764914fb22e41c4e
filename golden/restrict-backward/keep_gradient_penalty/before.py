import torch
from torch import nn

torch.manual_seed(0)
critic = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.Adam(critic.parameters(), lr=0.01)
for points in torch.randn(4, 5, 2):
    points = points.clone().requires_grad_()
    scores = critic(points)
    (slope,) = torch.autograd.grad(scores.sum(), points, create_graph=True)
    optimizer.zero_grad()
    (scores.mean() + (slope.norm(dim=1) - 1).square().mean()).backward()
    optimizer.step()
