import torch
from torch import nn

torch.manual_seed(0)


def smoothed_log(p):
    p += 0.1
    return p.log()


net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step, x in enumerate(torch.randn(50, 5, 3)):
    p = net(x).softmax(1).clone()
    loss = -smoothed_log(p)[:, 0].mean()
    if step >= 40:
        loss = loss + p.square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
