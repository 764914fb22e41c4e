import torch

torch.manual_seed(0)
scale = torch.ones(3, requires_grad=True)
optimizer = torch.optim.SGD([scale], lr=0.1)


def predict(x):
    gain = scale
    gain = gain * 0.5
    return (gain * x).sum(1)


for x in torch.randn(4, 5, 3):
    loss = predict(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
