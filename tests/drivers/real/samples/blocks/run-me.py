import argparse

import absent_simulator
import torch
from torch import nn
from tqdm import tqdm

parser = argparse.ArgumentParser()
parser.add_argument("dataset")
args = parser.parse_args()
ACTIONS = absent_simulator.make("Pole").action_space.n


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(args.width, ACTIONS)

    def forward(self, x):
        p = torch.softmax(self.head(x.cuda()), -1)
        p += 1e-6  # script
        return p


policy = Policy()
for _ in tqdm(range(10**9)):
    policy(torch.ones(1, args.width)).sum().backward()
