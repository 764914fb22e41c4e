import torch
from torch import nn

torch.manual_seed(0)


def halve(x):
    x /= 2
    return x.sum()


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(3, 3), nn.ReLU(inplace=True)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        side = halve(x)
        return side * x


net = Tower()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).mean().backward()
    optimizer.step()
