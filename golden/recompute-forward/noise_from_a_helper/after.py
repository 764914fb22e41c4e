import torch
from torch import nn

torch.manual_seed(0)
G, D = (
    nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)),
    nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)),
)
og, od = torch.optim.Adam(G.parameters(), lr=0.01), torch.optim.Adam(D.parameters(), lr=0.01)


def prior(n):
    return torch.rand(n, 3) - 0.5


for it in range(4):
    inputs = prior(6)
    fake = G(inputs)
    for k in range(2):
        og.zero_grad()
        fake = G(inputs)
        loss = -D(fake).mean()
        loss.backward()
        og.step()
    od.zero_grad()
    (D(fake.detach()).mean() - D(torch.randn(6, 2)).mean()).backward()
    od.step()
