import torch
from torch import nn

torch.manual_seed(0)


def shift(activation):
    activation += 1


net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    h = net(x).tanh()
    loss = h.sum()
    shift(h)
    print(h.mean().item())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
