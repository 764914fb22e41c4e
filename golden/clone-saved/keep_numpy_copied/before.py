import numpy as np
import torch

torch.manual_seed(0)
net = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
observation = np.zeros(3, dtype=np.float32)
for episode in range(4):
    loss = 0
    for t in range(3):
        observation += 1
        loss = loss + net(torch.tensor(observation)).abs().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
