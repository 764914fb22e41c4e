import torch
from torch import nn


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.expand = nn.Linear(4, 32)
        self.refine = nn.Linear(32, 32)
        self.project = nn.Linear(32, 2)

    def forward(self, noise):
        h = self.expand(noise)
        out = torch.relu(self.refine(h))
        out += h  # the skip connection
        return self.project(out)


def discriminator():
    return nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))
