import torch
from torch import nn

torch.manual_seed(0)
lstm = nn.LSTM(3, 3)
optimizer = torch.optim.SGD(lstm.parameters(), lr=0.1)
for sequence in torch.randn(3, 4, 2, 3):
    state = None
    for chunk in sequence.chunk(2):
        out, state = lstm(chunk, state)
        optimizer.zero_grad()
        out.square().mean().backward()
        optimizer.step()
        state = tuple(t.detach() for t in state)
