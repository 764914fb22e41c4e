import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
class R(nn.GRUCell):
    def __init__(self):
        super().__init__(3, 3)
        self.reset()
    def reset(self):
        self.h = torch.zeros(2, 3)
    def cut(self):
        self.h = self.h.detach()
    def forward(self, x):
        self.h = super().forward(x, self.h)
        return self.h
if KIND == "rnn":
    model = R()
else:
    model = nn.Sequential(nn.Linear(3, 3))
opt = torch.optim.SGD(model.parameters(), 0.1)
for x in torch.randn(5, 2, 3):
    loss = model(x).sum(); opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
