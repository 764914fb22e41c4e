import torch
from torch import nn

torch.manual_seed(0)
encode, queue = nn.Linear(3, 4), torch.randn(6, 4)
optimizer = torch.optim.SGD(encode.parameters(), lr=0.1)
for x in torch.randn(4, 3, 3):
    z = encode(x)
    optimizer.zero_grad()
    (z @ queue.t()).logsumexp(1).mean().backward()
    optimizer.step()
    queue[: len(z)] = z.detach()
