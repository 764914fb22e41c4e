import torch

torch.manual_seed(0)
weight = torch.randn(4, requires_grad=True)
share = weight.exp()
share /= 3
share.square().sum().backward()
print(weight.grad)
