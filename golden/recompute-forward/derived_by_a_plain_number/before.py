import torch
from torch import nn

torch.manual_seed(0)


class Equalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.raw = nn.Parameter(torch.randn(3, 3))
        self.halved_kernel = self.raw * 0.5

    def forward(self, x):
        return x @ self.halved_kernel


net = Equalised()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
