import torch
from torch import nn

torch.manual_seed(0)
from collections import deque, namedtuple

State = namedtuple("State", "h c")
cell = nn.LSTMCell(3, 3)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
state, recent = State(torch.zeros(5, 3), torch.zeros(5, 3)), deque(maxlen=3)
for x in torch.randn(6, 5, 3):
    state = State(*cell(x, (state.h, state.c)))
    recent.append(state.h.tanh())
    optimizer.zero_grad()
    (state.h * torch.stack(list(recent)).mean(0)).mean().backward()
    optimizer.step()
    state = state._make(t.detach() for t in state)
    recent = type(recent)((t.detach() for t in recent), recent.maxlen)
