import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
scaler = torch.amp.GradScaler("cpu")
for states in torch.randn(4, 3, 3):
    scores = [policy(state).log_softmax(0)[0] for state in states]
    for score in scores:
        scaler.scale(-score).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_value_(policy.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        optimizer.zero_grad()
