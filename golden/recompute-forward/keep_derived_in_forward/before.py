import torch
from torch import nn

torch.manual_seed(0)


class Kernel(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_width = nn.Parameter(torch.zeros(3))

    def forward(self, x):
        self.width = self.log_width.exp()
        return (x / self.width).square().mean() + self.width.sum()


kernel = Kernel()
optimizer = torch.optim.SGD(kernel.parameters(), lr=0.01)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    kernel(x).backward()
    optimizer.step()
