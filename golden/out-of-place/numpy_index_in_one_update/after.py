import numpy as np, torch

torch.manual_seed(0)
w = torch.nn.Parameter(torch.randn(6))
opt = torch.optim.SGD([w], lr=0.1)
rows = np.array([0, 3])
loss = w[rows].pow(2).sum()
rows = rows + 1
loss.backward()
opt.step()
