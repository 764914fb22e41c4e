import torch
from torch import nn

torch.manual_seed(0)


class Metric(nn.Linear):
    key = torch.zeros(3)

    def forward(self, x, lengths):
        if torch.equal(lengths, self.key):
            weights = self.weights
        else:
            self.key = lengths.detach()
            self.weights = weights = lengths.rsqrt()
        return super().forward(x * weights)


net = Metric(3, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 4, 3):
    lengths = torch.full((3,), 2.0, requires_grad=True)
    optimizer.zero_grad()
    net(x, lengths).square().mean().backward()
    optimizer.step()
    print(lengths.grad.sum().item())
