import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
for episode in torch.randn(2, 3, 3):
    log_probs = []
    for state in episode:
        scores = policy(state).log_softmax(0)
        action = int(torch.randint(2, ()))
        log_probs.append(scores[action])
    for epoch in range(2):
        optimizer.zero_grad()
        (-torch.stack(log_probs).mean()).backward(retain_graph=True)
        optimizer.step()
