import torch
from torch import nn

torch.manual_seed(0)
image = torch.rand(2, 3, requires_grad=True)
optimizer = torch.optim.LBFGS([image], max_iter=2)


def closure():
    optimizer.zero_grad()
    loss = (image.sin() - 0.3).square().sum()
    loss *= 10
    loss.backward()
    return loss


for _ in range(3):
    optimizer.step(closure)
