import torch
from torch import nn

torch.manual_seed(0)


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))


online, target = network(), network()
optimizer = torch.optim.SGD(online.parameters(), lr=0.1)
unused = torch.optim.SGD(target.parameters(), lr=0.1)
for step, x in enumerate(torch.randn(8, 5, 3)):
    loss = (online(x) - 0.9 * target(x.flip(0))).square().mean()
    if step % 3 == 2:
        target.load_state_dict(online.state_dict())
    optimizer.zero_grad()
    loss.backward(inputs=list(online.parameters()))
    optimizer.step()
