from torch.nn.utils.prune import *

torch.manual_seed(0)
net = torch.nn.Linear(3, 1)
net.bias.fill_(0.5)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    optimizer.zero_grad()
    net(x).square().mean().backward()
    optimizer.step()
