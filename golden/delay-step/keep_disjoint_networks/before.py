import torch
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
actor_optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    value = critic(x)
    losses = (value - 1).square().mean(), (actor(x) * value.detach()).mean()
    for optimizer, loss in zip((critic_optimizer, actor_optimizer), losses):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
