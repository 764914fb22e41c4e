import torch
from torch import nn

torch.manual_seed(0)
maker, judge, slow_judge = nn.Linear(3, 3), nn.Linear(3, 1), nn.Linear(3, 1)
maker_optimizer = torch.optim.SGD(maker.parameters(), lr=0.1)
judge_optimizer = torch.optim.SGD(judge.parameters(), lr=0.1)


def update(judge_loss, maker_loss):
    judge_optimizer.zero_grad()
    judge_loss.backward()
    judge_optimizer.step()

    judge.weight.data.clamp_(-0.2, 0.2)
    slow_judge.weight.data.lerp_(judge.weight.data, 0.1)
    maker_optimizer.zero_grad()
    maker_loss.backward()
    maker_optimizer.step()


for x in torch.randn(4, 5, 3):
    update(judge(maker(x).detach()).mean(), -judge(maker(x)).mean())
print(slow_judge.weight)
