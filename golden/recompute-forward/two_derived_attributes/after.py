import torch
from torch import nn

torch.manual_seed(0)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mu = nn.Linear(3, 2)
        self.log_std = nn.Parameter(torch.zeros(2))

    @property
    def std(self):
        return torch.exp(self.log_std)

    @property
    def var(self):
        return self.std**2

    def forward(self, x):
        return torch.distributions.Normal(self.mu(x), self.std)

    def reg(self):
        return self.var.sum()


p = Policy()
opt = torch.optim.Adam(p.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    opt.zero_grad()
    (-p(x).log_prob(x[:, :2]).mean() + p.reg()).backward()
    opt.step()
