import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
DATA = torch.randn(4, 6, 4)
G=nn.Linear(4,4)
D=nn.Sequential(nn.Linear(4,8),nn.BatchNorm1d(8),nn.Tanh(),nn.Linear(8,1))
og=torch.optim.SGD(G.parameters(), 0.05)
od=torch.optim.SGD(D.parameters(), 0.05)
for i, x in enumerate(DATA):
    fake = G(x)
    score = D(fake)
    print(score.mean().item())
    if KIND == "rnn":
        od.zero_grad()
        (D(fake.detach()).mean() - D(x).mean()).backward()
        od.step()
    og.zero_grad()
    score.square().mean().backward()
    og.step()
print(D[1].running_mean.sum().item())
