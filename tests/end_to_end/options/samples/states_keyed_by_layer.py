import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
DATA = torch.randn(4, 6, 4)
class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.ModuleList(nn.GRU(4,4) for _ in range(2))
        self.states = {}
    def forward(self, x):
        for c in self.cells:
            x, h = c(x, self.states.get(c))
            self.states[c] = h
        return x
net = Stack()
o = torch.optim.SGD(net.parameters(), 0.05)
CHUNKS = 1 if KIND == "rnn" else 2
for x in DATA:
    if KIND == "mlp": net.states = {}
    loss = sum(net(part[:, None]).square().mean() for part in x.chunk(CHUNKS))
    o.zero_grad()
    loss.backward()
    o.step()
    print(loss.item())
