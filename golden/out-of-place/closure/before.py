import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.LBFGS(net.parameters(), lr=0.2, max_iter=2)
x = torch.randn(6, 3)


def closure():
    optimizer.zero_grad()
    h = net(x).tanh()
    h -= x
    loss = h.square().mean()
    loss.backward()
    return loss


for _ in range(3):
    optimizer.step(closure)
