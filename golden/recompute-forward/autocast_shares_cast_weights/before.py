import torch
from torch import nn

torch.manual_seed(0)
maker, judge = nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
maker_optimizer = torch.optim.SGD(maker.parameters(), lr=0.1)
judge_optimizer = torch.optim.SGD(judge.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        fake = maker(x)
        judge_loss = judge(fake.detach()).exp().mean() - judge(x).exp().mean()
        maker_loss = -judge(fake).exp().mean()
    judge_optimizer.zero_grad()
    judge_loss.backward()
    judge_optimizer.step()
    maker_optimizer.zero_grad()
    maker_loss.backward()
    maker_optimizer.step()
    print(judge_loss.item())
