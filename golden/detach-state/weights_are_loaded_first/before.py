import copy

import torch
from torch import nn

torch.manual_seed(0)
shared = nn.GRUCell(4, 4)
worker = copy.deepcopy(shared)
optimizer = torch.optim.SGD(shared.parameters(), lr=0.05)
done = True
for turn, x in enumerate(torch.randn(6, 3, 4)):
    worker.load_state_dict(shared.state_dict())
    if done:
        hidden = torch.zeros(3, 4)
    for _ in range(2):
        hidden = worker(x, hidden)
    done = turn % 3 == 2
    worker.zero_grad()
    hidden.square().mean().backward()
    for ours, theirs in zip(worker.parameters(), shared.parameters()):
        theirs.grad = ours.grad
    optimizer.step()
