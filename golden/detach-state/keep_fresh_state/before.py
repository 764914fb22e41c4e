import torch
from torch import nn

torch.manual_seed(0)
lstm = nn.LSTM(3, 3)
optimizer = torch.optim.SGD(lstm.parameters(), lr=0.1)
for sequence in torch.randn(4, 4, 2, 3):
    state, loss = None, 0
    for half in sequence.chunk(2):
        out, state = lstm(half, state)
        loss += out.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
