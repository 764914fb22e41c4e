import torch
from torch import nn

torch.manual_seed(0)


class Centred(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.register_buffer("centre", torch.zeros(3))

    def forward(self, x):
        self.centre.mul_(0.9).add_(0.1 * x.mean(0))
        return super().forward(x - self.centre)


net = Centred()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
