import torch
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
actor_optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
for states in torch.randn(4, 5, 3):
    critic_optimizer.zero_grad()
    (critic(states[:, :2]) - 1).square().mean().backward()
    critic_optimizer.step()
    critic.requires_grad_(False)
    actor_optimizer.zero_grad()
    (-critic(actor(states)).mean()).backward()
    actor_optimizer.step()
    critic.requires_grad_(True)
