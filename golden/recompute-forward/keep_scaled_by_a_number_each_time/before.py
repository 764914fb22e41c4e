import torch
from torch import nn

torch.manual_seed(0)
raw = nn.Parameter(torch.randn(3, 3))
optimizer = torch.optim.SGD([raw], lr=0.1)
for x in torch.randn(4, 5, 3):
    weight = raw * 0.5
    optimizer.zero_grad()
    (x @ weight).square().mean().backward(retain_graph=True)
    weight.abs().mean().backward()
    optimizer.step()
