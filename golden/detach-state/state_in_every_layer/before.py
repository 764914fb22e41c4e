import torch
from torch import nn

torch.manual_seed(0)


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.mem = 0

    def forward(self, x):
        self.mem = 0.5 * self.mem + self.fc(x)
        return self.mem.tanh()


net = nn.Sequential(*[Cell() for _ in range(10)])
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for seq in torch.randn(4, 3, 2, 3):
    loss = sum(net(x).pow(2).mean() for x in seq)
    opt.zero_grad()
    loss.backward()
    opt.step()
