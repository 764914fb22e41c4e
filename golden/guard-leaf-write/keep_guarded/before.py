import torch

torch.manual_seed(0)
w = torch.zeros(3, requires_grad=True)
for x in torch.randn(5, 8, 3):
    (x @ w - x[:, 0]).square().mean().backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
    w.grad.zero_()
