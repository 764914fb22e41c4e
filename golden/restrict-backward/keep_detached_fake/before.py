import torch
from torch import nn

torch.manual_seed(0)
generator, discriminator = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
g_optimizer = torch.optim.Adam(generator.parameters(), lr=0.01)
d_optimizer = torch.optim.Adam(discriminator.parameters(), lr=0.01)
for real in torch.randn(4, 5, 2):
    fake = generator(torch.randn(5, 3))
    d_optimizer.zero_grad()
    (discriminator(fake.detach()).mean() - discriminator(real).mean()).backward()
    d_optimizer.step()
    g_optimizer.zero_grad()
    (-discriminator(fake).mean()).backward()
    g_optimizer.step()
