import torch
from torch import nn

torch.manual_seed(0)


class Walk:
    position = 0.0

    def step(self, action):
        self.position += action
        return -abs(self.position)


policy, env = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)), Walk()
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for states in torch.randn(3, 3, 3):
    actions = [policy(state) for state in states]
    optimizer.zero_grad()
    for action in actions:
        (env.step(action.item()) * action).sum().backward()
    optimizer.step()
