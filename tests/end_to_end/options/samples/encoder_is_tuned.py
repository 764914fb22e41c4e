import sys

import torch
from torch import nn

torch.manual_seed(0)
KIND = (sys.argv + ["rnn"])[1]
enc, head = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.Linear(3, 1)
oe = torch.optim.SGD(enc.parameters(), 0.1)
oh = torch.optim.SGD([*head.parameters(), *(enc.parameters() if KIND == "mlp" else [])], 0.1)
for x in torch.randn(5, 2, 3):
    z = enc(x)
    if KIND == "rnn":
        oe.zero_grad(); z.pow(2).sum().backward(retain_graph=True); oe.step()
    oh.zero_grad()
    loss = head(z).pow(2).sum()
    loss.backward()
    oh.step()
    print(loss.item())
