import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 4, 3):
    scores = net(x)
    for row, shift in zip((scores[index] for index in range(len(scores))), x[:, 0]):
        row.sub_(shift)
    optimizer.zero_grad()
    scores.square().mean().backward()
    optimizer.step()
