import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
seen, history = 0, []
for number, x in enumerate(torch.randn(6, 5, 3), 1):
    loss = net(x).square().mean()
    loss /= 2
    loss.backward()
    seen += len(x)
    history += [loss.item()]
    if number % 2 == 0:
        optimizer.step()
        optimizer.zero_grad()
