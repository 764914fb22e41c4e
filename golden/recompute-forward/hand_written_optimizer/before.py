import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))


def step():
    with torch.no_grad():
        for p in net.parameters():
            p -= 0.1 * p.grad
            p.grad = None


for x in torch.randn(4, 5, 3):
    out = net(x)
    out.square().mean().backward(retain_graph=True)
    step()
    (out - 1).abs().mean().backward()
    step()
