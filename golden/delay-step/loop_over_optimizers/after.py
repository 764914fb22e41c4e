import torch
from torch import nn

torch.manual_seed(0)
maker, judge = nn.Linear(3, 3), nn.Linear(3, 1)
optimizers = [torch.optim.SGD(part.parameters(), lr=0.1) for part in (judge, maker)]
for x in torch.randn(3, 4, 3):
    score = judge(maker(x)).mean()
    losses = [score, -score]
    for optimizer, loss in zip(optimizers, losses):
        optimizer.zero_grad()
        loss.backward(inputs=[p for group in optimizer.param_groups for p in group["params"] if p.requires_grad], retain_graph=True)
    for optimizer, loss in zip(optimizers, losses):
        optimizer.step()
