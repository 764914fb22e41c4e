import torch
from torch import nn

torch.manual_seed(0)


def build():
    try:
        head = nn.Linear(3, 4)
        bias = head.bias.view(2, 2)
        bias[:, 0] += 1
        head.bias = nn.Parameter(bias.view(-1))
    except Exception as error:
        raise ValueError("the model could not be built") from error
    return head


net = build()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
