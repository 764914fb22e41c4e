import torch
from torch import nn

torch.manual_seed(0)
cells = nn.ModuleList([nn.LSTMCell(3, 3), nn.LSTMCell(3, 3)])
optimizer = torch.optim.SGD(cells.parameters(), lr=0.1)
for sequence in torch.randn(4, 3, 5, 3):
    h, c = torch.zeros(2, 5, 3), torch.zeros(2, 5, 3)
    for x in sequence:
        for depth, cell in enumerate(cells):
            h[depth], c[depth] = cell(x.clone(), (h[depth].clone(), c[depth].clone()))
            x = h[depth]
    optimizer.zero_grad()
    h.square().mean().backward()
    optimizer.step()
