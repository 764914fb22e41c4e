import torch
from torch import nn

torch.manual_seed(0)


class Waves(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequency = nn.Parameter(torch.rand(3))
        self.table = None

    def forward(self, x):
        self.table = torch.sin(torch.arange(5.0)[:, None] * self.frequency)
        return x * self.table


waves = Waves()
optimizer = torch.optim.SGD(waves.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    waves(x).square().mean().backward()
    optimizer.step()
