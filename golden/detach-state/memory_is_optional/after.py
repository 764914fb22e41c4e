import torch
from torch import nn

torch.manual_seed(0)


class Memory:
    def __init__(self):
        self.trace = torch.zeros(5, 3)


def train(memory=None):
    net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for x in torch.randn(4, 5, 3):
        out = net(x)
        if memory is not None:
            out = memory.trace = 0.5 * memory.trace + out
        optimizer.zero_grad()
        out.square().mean().backward()
        optimizer.step()
        if memory is not None:
            memory.trace = memory.trace.detach()


train(Memory())
