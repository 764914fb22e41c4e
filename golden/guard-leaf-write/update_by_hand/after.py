import torch

torch.manual_seed(0)
w, b = torch.zeros(3, requires_grad=True), torch.zeros((), requires_grad=True)
for x in torch.randn(5, 8, 3):
    loss = (x @ w + b - x[:, 0]).square().mean()
    loss.backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
        b -= 0.1 * b.grad
    w.grad.zero_()
    b.grad.zero_()
