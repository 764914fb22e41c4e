import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Embedding(5, 3, padding_idx=1), nn.Linear(3, 4), nn.ReLU())
opt = torch.optim.SGD(net.parameters(), lr=0.1)


def sweep(features):
    out = features
    for i in range(1, 4):
        out[:, i] += out[:, i - 1].sin()
    return out


for x in torch.randint(5, (4, 5)):
    opt.zero_grad()
    sweep(net(x)).mean().backward()
    opt.step()
