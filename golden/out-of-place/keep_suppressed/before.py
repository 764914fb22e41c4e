import numpy as np
import torch

torch.manual_seed(0)
table = torch.nn.Parameter(torch.randn(6))
optimizer = torch.optim.SGD([table], lr=0.1)
for _ in range(3):
    rows = np.array([0, 3], dtype=np.int64)
    loss = table[rows].square().sum()
    rows += 1  # rewriter: ignore[out-of-place]
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
