import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
class Rnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.h = nn.GRUCell(3, 3), torch.zeros(2, 3)
    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.h
class Mlp(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
fc = nn.Linear(3, 3)
if KIND == "rnn":
    memory = Rnn()
opt = torch.optim.SGD(fc.parameters(), 0.1)
for x in torch.randn(5, 2, 3):
    y = fc(x)
    if KIND == "rnn":
        y = memory(y)
    loss = y.sum(); opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
