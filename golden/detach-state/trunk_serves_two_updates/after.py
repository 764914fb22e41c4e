import torch
from torch import nn

torch.manual_seed(0)
cell, state = nn.GRUCell(3, 3), torch.zeros(4, 3)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)


def advance(x):
    global state
    state = cell(x, state)
    return state


for x in torch.randn(3, 4, 3):
    optimizer.zero_grad()
    advance(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    state = state.detach()
    advance(-x).mean().backward()
    optimizer.step()
    state = state.detach()
