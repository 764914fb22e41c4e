import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 6), nn.ReLU(inplace=True), nn.Linear(6, 6), nn.Dropout(0.1, inplace=True))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).mean().backward()
    optimizer.step()
