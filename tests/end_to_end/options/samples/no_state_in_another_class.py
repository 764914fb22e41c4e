import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
class A(nn.GRUCell):
    def forward(self, x, s):
        s = super().forward(x, s); return s, s
class B(nn.Linear):
    def forward(self, x, s): return super().forward(x), None
model = A(3, 3) if KIND == "rnn" else B(3, 3)
opt = torch.optim.SGD(model.parameters(), 0.1)
state = torch.zeros(2, 3)
for x in torch.randn(5, 2, 3):
    y, state = model(x, state)
    loss = y.sum(); opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
