import torch
from torch import nn

torch.manual_seed(0)
cells = nn.ModuleList([nn.GRUCell(3, 3), nn.GRUCell(3, 3)])
optimizer = torch.optim.SGD(cells.parameters(), lr=0.1)
for sequence in torch.randn(4, 3, 5, 3):
    h = [torch.zeros(5, 3), torch.zeros(5, 3)]
    for x in sequence:
        for depth, cell in enumerate(cells):
            x = h[depth] = cell(x, h[depth])
    optimizer.zero_grad()
    h[-1].square().mean().backward()
    optimizer.step()
