import torch
from torch import nn

torch.manual_seed(0)


class Contrast(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(3, 4)
        self.register_buffer("queue", torch.randn(6, 4))

    def forward(self, x):
        z = self.encode(x)
        scores = z @ self.queue.t()
        self.queue[: len(z)] = z.detach()
        return scores.logsumexp(1).mean()


net = Contrast()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 3, 3):
    optimizer.zero_grad()
    net(x).backward()
    optimizer.step()
