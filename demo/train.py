"""A GAN that learns a cloud of points around (2, -1), once its two faults are repaired."""

import torch
import torch.nn.functional as F

from networks import Generator, discriminator

torch.manual_seed(0)
G, D = Generator(), discriminator()
opt_g = torch.optim.Adam(G.parameters(), lr=1e-3, betas=(0.5, 0.9))
opt_d = torch.optim.Adam(D.parameters(), lr=5e-3, betas=(0.5, 0.9))

for step in range(601):
    real = torch.tensor([2.0, -1.0]) + 0.5 * torch.randn(64, 2)
    fake = G(torch.randn(64, 4))
    verdict = D(fake)

    loss_d = F.softplus(-D(real)).mean() + F.softplus(verdict).mean()
    opt_d.zero_grad()
    loss_d.backward(retain_graph=True)
    opt_d.step()

    loss_g = F.softplus(-verdict).mean()
    opt_g.zero_grad()
    loss_g.backward()
    opt_g.step()

    if step % 200 == 0:
        x, y = fake.mean(0).tolist()
        print(f"step {step:3}: the generated points centre on ({x:.1f}, {y:.1f})")
