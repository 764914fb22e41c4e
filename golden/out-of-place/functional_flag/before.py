import torch
import torch.nn.functional as F

torch.manual_seed(0)
first, second = torch.nn.Linear(3, 6), torch.nn.Linear(6, 1)
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.1)
for x in torch.randn(4, 5, 3):
    h = F.dropout(
        torch.tanh(first(x)),
        p=0.3,
        inplace=True,
    )
    optimizer.zero_grad()
    second(h).mean().backward()
    optimizer.step()
