import torch
from torch import nn

torch.manual_seed(0)


class Agent:
    def __init__(self):
        self.actor = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
        self.optimizer = torch.optim.SGD(self.actor.parameters(), lr=0.1)


def learn(agents, states):
    joint = torch.cat([agent.actor(states) for agent in agents], dim=1)
    for number, agent in enumerate(agents):
        agent.optimizer.zero_grad()
        (joint.prod(1) - states[:, number]).square().mean().backward(retain_graph=True, inputs=list(agent.actor.parameters()))
        agent.optimizer.step()


team = [Agent() for _ in range(3)]
for states in torch.randn(3, 5, 3):
    learn(team, states)
