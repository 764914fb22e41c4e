import torch
from torch import nn

torch.manual_seed(0)


class Kernel(nn.Module):
    def __init__(self, floor):
        super().__init__()
        self.log_width = nn.Parameter(torch.zeros(3))
        self.width = self.log_width.exp() + floor

    def forward(self, x):
        return (x / self.width).square().sum(1)

    def penalty(self):
        return self.width.sum()


kernel = Kernel(0.1)
optimizer = torch.optim.SGD(kernel.parameters(), lr=0.01)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    (kernel(x).mean() + kernel.penalty()).backward()
    optimizer.step()
