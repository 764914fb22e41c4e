import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu", init_scale=128.0)
for x in torch.randn(4, 5, 3):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        h = torch.tanh(net(x))
        h = (h + x).to(h.dtype)
        loss = h.float().square().mean()
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
