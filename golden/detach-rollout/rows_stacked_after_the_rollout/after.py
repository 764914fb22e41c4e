import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for episode in torch.randn(3, 6, 3):
    rows = []
    for state in episode:
        choices = torch.distributions.Categorical(logits=policy(state))
        action = choices.sample()
        rows.append((action, choices.log_prob(action)))
    actions, old = map(torch.stack, zip(*rows))
    for epoch in range(3):
        new = torch.distributions.Categorical(logits=policy(episode)).log_prob(actions)
        optimizer.zero_grad()
        (-(new - old.detach()).exp() * episode[:, 0]).mean().backward()
        optimizer.step()
