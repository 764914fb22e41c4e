import torch
from torch import nn

torch.manual_seed(0)
maker = nn.Linear(3, 3)
critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
maker_optimizer = torch.optim.SGD(maker.parameters(), lr=0.1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
for batches in torch.randn(4, 3, 5, 3):
    for real in batches:
        fake = maker(torch.randn(5, 3))
        score = critic(fake).mean()
        critic_optimizer.zero_grad()
        (score - critic(real).mean()).backward(retain_graph=True)
        critic_optimizer.step()
    score = critic(fake).mean()
    maker_optimizer.zero_grad()
    (-score).backward()
    maker_optimizer.step()
