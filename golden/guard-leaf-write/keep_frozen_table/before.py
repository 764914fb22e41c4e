import torch
from torch import nn

torch.manual_seed(0)
table, head = nn.Embedding(6, 3), nn.Linear(3, 1)
table.weight.requires_grad = False
table.weight[:, 0] = torch.arange(6.0)
optimizer = torch.optim.SGD(head.parameters(), lr=0.01)
for places in torch.randint(6, (4, 5)):
    optimizer.zero_grad()
    head(table(places)).square().mean().backward()
    optimizer.step()
