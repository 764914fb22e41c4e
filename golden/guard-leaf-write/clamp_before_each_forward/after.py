import torch
from torch import nn

torch.manual_seed(0)
critic = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.RMSprop(critic.parameters())
for real in torch.randn(4, 5, 2):
    with torch.no_grad():
        for p in critic.parameters():
            p.clamp_(-0.3, 0.3)
    optimizer.zero_grad()
    critic(real).mean().backward()
    optimizer.step()
