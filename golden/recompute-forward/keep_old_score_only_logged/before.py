import torch
from torch import nn

torch.manual_seed(0)
maker, judge = nn.Linear(3, 3), nn.Linear(3, 1)
maker_optimizer = torch.optim.SGD(maker.parameters(), lr=0.1)
judge_optimizer = torch.optim.SGD(judge.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    fake = maker(x)
    score = judge(fake.detach()).mean()
    judge_optimizer.zero_grad()
    (score - judge(x).mean()).backward()
    judge_optimizer.step()
    maker_optimizer.zero_grad()
    (-judge(fake).mean()).backward()
    maker_optimizer.step()
    print((2 * score).item())
