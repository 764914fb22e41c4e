import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
cell, head = nn.GRUCell(3, 3), nn.Linear(3, 1)
opt = torch.optim.SGD([*cell.parameters(), *head.parameters()], 0.1)
if KIND == "rnn":
    h = torch.zeros(2, 3)
for x in torch.randn(5, 2, 3):
    if KIND == "rnn":
        h = cell(x, h)
        x = h
    loss = head(x).sum(); opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
