import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.Adam(policy.parameters(), lr=0.01)
for states in torch.randn(8, 3, 3):
    memory = [(state[0].item(), policy(state).log_softmax(0)[0]) for state in states]
    while memory:
        reward, log_prob = memory.pop()
        if reward < 0.3:
            continue
        policy.zero_grad()
        (-reward * log_prob).backward()
        for p in policy.parameters():
            p.grad.data.clamp_(-0.2, 0.2)
        optimizer.step()
