import torch
from torch import nn

torch.manual_seed(0)
layers = nn.ModuleList([nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3), nn.Sigmoid()])
opt = torch.optim.SGD(layers.parameters(), lr=0.1)


def normalise(x):
    x += 1
    return x * 2


for x in torch.randn(4, 5, 3):
    for layer in layers:
        x = layer(x)
    x = x.clone()
    side = normalise(x)
    opt.zero_grad()
    (side * x).mean().backward()
    opt.step()
