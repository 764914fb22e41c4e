import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
if __name__ == "__main__":
    for x in torch.utils.data.DataLoader(torch.randn(20, 3), batch_size=5, shuffle=True, num_workers=2):
        h = net(x).softmax(1)
        h *= x
        optimizer.zero_grad()
        h.sum().backward()
        optimizer.step()
