import torch
from torch import arange, nn, optim, randint


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(6, 4)
        with torch.no_grad():
            self.table.weight[:, 0::2] = arange(6.0).sin()[:, None]
            self.table.weight[:, 1::2] = arange(6.0).cos()[:, None]


net = Positions()
optimizer = optim.SGD(net.parameters(), lr=0.1)
for places in randint(6, (4, 3)):
    optimizer.zero_grad()
    net.table(places).square().sum().backward()
    optimizer.step()
