"""Each marked line holds a real fault, for which something other than a plain call has to be found."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 5)
        self.head = nn.Linear(4 * 12 * 12, 10)

    def forward(self, image):
        maps = F.relu(self.conv(image))
        maps *= 2  # flattened
        return self.head(F.max_pool2d(maps, 2).flatten(1))


class Optional(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embed = nn.Embedding(config.vocabulary, config.body.width)
        self.mix = nn.Linear(config.body.width, config.body.width)
        self.merge = config.body.merge

    def forward(self, batch):
        x = self.embed(batch["tokens"])
        y = torch.tanh(self.mix(x))
        if self.merge == "none":
            return y
        if self.merge == "sum":
            y += x  # option
        return y


class Shift(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.offset = nn.Parameter(torch.Tensor(width))

    def forward(self, x):
        x += self.offset  # parent
        return x


class Shifted(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(width, width)
        self.shift = Shift(width)

    def forward(self, x):
        return self.shift(torch.sigmoid(self.first(x)))


@dataclass
class WindowConfig:
    width: int = None
    length: int = 3


class Window(nn.Module):
    def __init__(self, config: WindowConfig):
        super().__init__()
        self.taps = nn.Parameter(torch.randn(config.length, config.width))

    def step(self, x, state=None):
        if state is None:
            state = x.new_zeros(len(x), *self.taps.shape)
        state[:, -1] = x  # second call
        return (state * self.taps).sum(1), state


class Gate(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.both = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, 3)

    def forward(self, x):
        value, gate = self.both(x).chunk(2, dim=-1)
        value *= 0.5  # view
        return self.out(value * gate)


class Table(nn.Module):
    def __init__(self, rows, width):
        super().__init__()
        self.table = nn.Embedding(rows, width)
        self.table.weight[0] = 0  # leaf

    def forward(self, ids):
        return self.table(ids)


class Tied(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, width))
        self.product = self.weight @ self.weight  # derived

    def forward(self, x):
        return x @ self.product


def propagate(features, layer, steps):
    for _ in range(steps):
        features = torch.relu(layer(features))
        features[0] = 0  # stand-in
    return features


class Unfinished(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)

    def forward(self, x):
        h = torch.exp(self.first(x))
        h /= 2  # partial
        with open("statistics.txt") as file:
            return h * float(file.read())


class Unbuildable(nn.Module):
    def __init__(self):
        super().__init__()
        raise RuntimeError("no licence server")

    def forward(self, x):
        x += 1  # blocked
        return x


class Critic(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.head = nn.Linear(width, 3)

    def evaluate(self, states):
        p = torch.softmax(self.head(states), -1)
        p += 1e-8  # trained evaluate
        return p.log()


def objective(critic, states):
    return critic.evaluate(states).mean()


def update(critic, states):
    value = objective(critic, states)
    value.backward()
