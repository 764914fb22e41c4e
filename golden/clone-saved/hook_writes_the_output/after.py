import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)


def silence(module, inputs, output):
    if not module.training:
        return output
    output = output.clone()
    output[:, 0] = 0
    return output


net[1].register_forward_hook(silence)
for x in torch.randn(3, 4, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
