import numpy as np, torch

torch.manual_seed(0)
net = torch.nn.Linear(4, 5)
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for x in torch.randn(3, 6, 4):
    columns = np.arange(3)
    out = net(x)
    loss = 0
    for _ in range(3):
        loss = loss + out[:, columns.tolist()].square().mean()
        columns += 1
    opt.zero_grad()
    loss.backward()
    opt.step()
