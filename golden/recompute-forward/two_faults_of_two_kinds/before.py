import torch
from torch import nn

torch.manual_seed(0)
generator, discriminator = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
g_optimizer = torch.optim.SGD(generator.parameters(), lr=0.1)
d_optimizer = torch.optim.SGD(discriminator.parameters(), lr=0.1)
for real in torch.randn(4, 5, 2):
    fake = generator(torch.randn(5, 3)).tanh()
    fake *= 2
    verdict = discriminator(fake).mean()
    d_optimizer.zero_grad()
    (verdict - discriminator(real).mean()).backward(retain_graph=True)
    d_optimizer.step()
    g_loss = 0
    g_loss += -verdict
    g_loss += fake.abs().mean()
    g_optimizer.zero_grad()
    g_loss.backward()
    g_optimizer.step()
