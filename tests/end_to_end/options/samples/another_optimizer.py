import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
import itertools
enc, dec = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.Linear(3, 1)
aux = nn.Linear(3, 1)
oe = torch.optim.SGD(enc.parameters(), 0.1)
if KIND == "rnn":
    oh = torch.optim.SGD(dec.parameters(), 0.1)
else:
    oh = torch.optim.SGD(itertools.chain(dec.parameters(), aux.parameters()), 0.1)
def losses(x):
    z = enc(x)
    if KIND == "rnn":
        return z.pow(2).sum(), sum(dec(v).pow(2).sum() for v in [z])
    return z.pow(2).sum(), (dec(x) + aux(x)).pow(2).sum()
for x in torch.randn(5, 2, 3):
    a, b = losses(x)
    oe.zero_grad(); a.backward(retain_graph=True); oe.step()
    oh.zero_grad()
    b.backward()
    oh.step()
    print(b.item())
