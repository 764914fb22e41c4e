import torch
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
actor_optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
for states in torch.randn(4, 5, 3):
    advantage = states[:, 0] - critic(states)[:, 0]
    critic_optimizer.zero_grad()
    advantage.square().mean().backward()
    critic_optimizer.step()
    actor_loss = -(actor(states).log_softmax(1)[:, 0] * advantage).mean()
    actor_optimizer.zero_grad()
    actor_loss.backward()
    actor_optimizer.step()
