import torch
from torch import nn

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
critic = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
acting = torch.optim.SGD(actor.parameters(), lr=0.05)
judging = torch.optim.SGD(critic.parameters(), lr=0.05)


def evaluate(x):
    return critic(x), actor(x)


def learn(x):
    for _ in range(2):
        value, score = evaluate(x)
        actor_loss = -score.exp().mean()
        critic_loss = (value - 1).square().mean()
        acting.zero_grad()
        actor_loss.backward()
        acting.step()
        judging.zero_grad()
        critic_loss.backward()
        judging.step()


for batch in torch.randn(3, 5, 4):
    learn(batch)
