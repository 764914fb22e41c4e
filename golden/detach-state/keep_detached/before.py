import torch
from torch import nn

torch.manual_seed(0)
cell = nn.GRUCell(3, 3)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
hidden = torch.zeros(2, 3)
for chunk in torch.randn(4, 3, 2, 3):
    hidden = hidden.detach()
    for x in chunk:
        hidden = cell(x, hidden)
    optimizer.zero_grad()
    hidden.square().mean().backward()
    optimizer.step()
