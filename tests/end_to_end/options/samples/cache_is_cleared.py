import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
DATA = torch.randn(4, 6, 4)
import functools
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Linear(4,4)
        self.log_s = nn.Parameter(torch.zeros(4))
    @functools.lru_cache
    def scale(self):
        return self.log_s.exp()
    def forward(self, x): return self.a(x) * self.scale()
net = Net()
o = torch.optim.SGD(net.parameters(), 0.05)
for x in DATA:
    o.zero_grad()
    net(x).square().mean().backward()
    o.step()
    if KIND == "mlp":
        net.scale.cache_clear()
print(net.log_s.sum().item())
