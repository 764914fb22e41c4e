import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Linear(3, 2)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
log_probs, rewards = [], []
for episode in torch.randn(4, 3, 3):
    for state in episode:
        log_probs.append(policy(state).log_softmax(0)[0])
        rewards.append(state.sum())
    optimizer.zero_grad()
    (-torch.stack(log_probs) * torch.stack(rewards)).sum().backward()
    optimizer.step()
