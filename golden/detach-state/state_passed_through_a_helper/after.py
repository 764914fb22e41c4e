import torch
from torch import nn

torch.manual_seed(0)
layers = nn.ModuleList([nn.LSTMCell(3, 3), nn.LSTMCell(3, 3)])
optimizer = torch.optim.SGD(layers.parameters(), lr=0.1)


def train_chunk(chunk, states):
    loss = 0
    for x in chunk:
        for depth, layer in enumerate(layers):
            states[depth] = layer(x, states[depth])
            x = states[depth][0]
        loss = loss + x.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    states = [tuple(s.detach() for s in t) for t in states]
    return states


states = [(torch.zeros(2, 3), torch.zeros(2, 3)) for _ in layers]
for chunk in torch.randn(4, 3, 2, 3):
    states = train_chunk(chunk, states)
