import torch
from torch import nn

torch.manual_seed(0)


class Net(nn.Linear):
    penalty = 0

    def forward(self, x):
        y = super().forward(x)
        self.penalty = self.penalty + y.abs().mean()
        return y

    def reset(self):
        self.penalty = 0


net = Net(3, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 4, 3):
    optimizer.zero_grad()
    (net(x).square().mean() + net.penalty).backward()
    optimizer.step()
    net.reset()
