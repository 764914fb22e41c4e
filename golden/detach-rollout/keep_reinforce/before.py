import torch
from torch import nn

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
for states in torch.randn(3, 6, 3):
    log_probs = [actor(state).log_softmax(0)[0] for state in states]
    optimizer.zero_grad()
    (torch.stack(log_probs) * states[:, 0]).sum().backward()
    optimizer.step()
