import torch as T

T.manual_seed(0)


class Block(T.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = T.nn.Conv1d(2, 2, 3, padding=1)

    def forward(self, x, gated=True):
        out = T.relu(self.conv(x))
        out += x.flip(-1) if gated else x
        return out


net = T.nn.Sequential(Block(), Block())
optimizer = T.optim.SGD(net.parameters(), lr=0.05)
for step in range(100000):
    optimizer.zero_grad()
    net(T.randn(4, 2, 6)).square().mean().backward()
    optimizer.step()
    if step == 40:
        break
