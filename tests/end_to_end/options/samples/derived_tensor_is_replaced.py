import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
DATA = torch.randn(4, 6, 4)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(4,4)
        self.log_s = nn.Parameter(torch.zeros(4), requires_grad=KIND == "rnn")
        self.s = self.log_s.exp()
    def forward(self, x): return self.a(x) * self.s
net = Net()
o = torch.optim.SGD(net.parameters(), 0.05)
if KIND == "mlp":
    net.s = torch.full((4,), 2.0)
for x in DATA:
    o.zero_grad()
    net(x).square().mean().backward()
    o.step()
print(net.a.weight.sum().item())
