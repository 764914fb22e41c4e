import torch
from torch import nn

torch.manual_seed(0)


class Net(torch.jit.ScriptModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    @torch.jit.script_method
    def forward(self, x):
        gate, value = self.layer(x).split([1, 2], 1)
        return gate.sigmoid() * value


net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 4, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
