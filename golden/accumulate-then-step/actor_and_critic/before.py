import torch
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
actor_optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
for states in torch.randn(4, 3, 3):
    memory = [(state[0], actor(state).log_softmax(0)[0], critic(state)[0]) for state in states]
    for reward, log_prob, value in memory:
        advantage = reward - value
        actor_optimizer.zero_grad()
        (-log_prob * advantage.detach()).backward()
        actor_optimizer.step()
        critic_optimizer.zero_grad()
        advantage.square().backward()
        critic_optimizer.step()
