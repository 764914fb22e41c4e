import torch
from torch import nn

torch.manual_seed(0)
critic = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2))
optimizer = torch.optim.Adam(critic.parameters(), fused=True)
for real, fake in torch.randn(4, 2, 5, 3):
    optimizer.zero_grad()
    (critic(real).tanh().mean() - critic(fake).tanh().mean()).backward()
    optimizer.step()
