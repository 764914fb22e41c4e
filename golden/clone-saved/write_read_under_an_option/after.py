import torch
from torch import nn

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self, skip=False):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.skip = skip

    def doubled(self, h):
        h *= 2
        return h

    def forward(self, x):
        h = self.first(x).tanh().clone()
        out = self.second(self.doubled(h))
        if self.skip:
            out = out + h
        return out


net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
