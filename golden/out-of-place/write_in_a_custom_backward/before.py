import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(2 * x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        (slope,) = ctx.saved_tensors
        return slope.mul_(gradient)


for x in torch.randn(3, 4, 3):
    y = Square.apply(net(x))
    optimizer.zero_grad()
    y.min().backward(retain_graph=True)
    y.mean().backward(retain_graph=True)
    y.max().backward()
    optimizer.step()
