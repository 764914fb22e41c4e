import torch
from torch import nn

torch.manual_seed(0)
table = nn.Embedding(5, 3, padding_idx=1)
optimizer = torch.optim.SGD(table.parameters(), lr=0.1)
for tokens in torch.randint(5, (4, 6)):
    vectors = table(tokens)
    vectors[0] = 0
    optimizer.zero_grad()
    vectors.square().sum().backward()
    optimizer.step()
