import torch
from torch import nn

torch.manual_seed(0)
cell = nn.GRUCell(3, 3)
opt = torch.optim.SGD(cell.parameters(), lr=0.1)
state = {"h": torch.zeros(2, 3), "t": 0}
for x in torch.randn(4, 2, 3):
    state["h"] = cell(x, state["h"])
    state["t"] += 1
    opt.zero_grad()
    state["h"].pow(2).mean().backward()
    opt.step()
    state["h"] = state["h"].detach()
