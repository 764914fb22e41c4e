import torch
from torch import nn

torch.manual_seed(0)


class Masked(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.register_buffer("mask", torch.ones(3, 3).tril())

    def forward(self, x):
        with torch.no_grad():
            self.weight *= self.mask
        return nn.functional.linear(x, self.weight, self.bias)


net = Masked()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
