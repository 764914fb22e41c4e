"""Each marked line is right as this project uses it, and would fail under a careless driver."""

import torch
from torch import nn


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        x /= x.norm(dim=-1, keepdim=True)  # data
        return self.head(x)


class Scaled(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.head = nn.Linear(width, width)

    def forward(self, x):
        x *= 2  # no leaf
        return self.head(x)


class Stack(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, width), Scaled(width))

    def forward(self, x):
        return self.layers(x)


class Coupling(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.shift = nn.Linear(width, width)

    def forward(self, x, reverse=False):
        y = torch.tanh(self.shift(x))
        if reverse:
            y -= x  # reverse
        return y

    def probabilities(self, x):
        p = torch.softmax(self.shift(x), -1)
        p[p < 0.1] = 0  # no_grad
        return p


class Reported(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.head = nn.Linear(width, width)

    def forward(self, x):
        logits = self.head(x)
        shown = torch.sigmoid(logits)
        shown *= 100  # report
        return logits, shown


class Averaged(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.head = nn.Linear(width, width)
        self.register_buffer("mean", torch.ones(width))

    def forward(self, x):
        self.mean.lerp_(x.mean(0), 0.1)  # one call
        return self.head(x) * self.mean


class Recurrent(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.cell = nn.GRUCell(width, width)
        self.hidden = None

    def forward(self, x):
        self.hidden = self.cell(x, self.hidden)
        out = self.hidden + 1
        out *= 2  # state
        return out


class Uploaded(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.scale = torch.ones(width)

    def forward(self, x):
        y = x * self.weight * self.scale
        copy = self.scale.cuda()
        copy += 1  # upload
        return y + copy


def train(batches, optimizer):
    normalised, reported, coupling = Normalised(), Reported(6), Coupling(6)
    for batch in batches:
        logits, shown = reported(batch)
        print(shown.detach())
        (normalised(batch).sum() + logits.sum()).backward()
        optimizer.step()
        with torch.no_grad():
            coupling.probabilities(batch)
