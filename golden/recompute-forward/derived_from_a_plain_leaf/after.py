import torch
from torch import nn

torch.manual_seed(0)
raw = torch.zeros(3, requires_grad=True)
sigma = nn.functional.softplus(raw)
opt = torch.optim.Adam([raw], lr=0.1)


def nll(x):
    return ((x / sigma) ** 2 + sigma.log()).mean()


for x in torch.randn(4, 5, 3):
    opt.zero_grad()
    sigma = nn.functional.softplus(raw)
    loss = nll(x)
    loss.backward()
    opt.step()
