import torch
from torch import nn

torch.manual_seed(0)
critic = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid())
optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
label = torch.empty(5, 1)
for real, fake in torch.randn(4, 2, 5, 3):
    label.fill_(1)
    loss = nn.functional.binary_cross_entropy(critic(real), label)
    label.fill_(0)
    loss = loss + nn.functional.binary_cross_entropy(critic(fake), label)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
